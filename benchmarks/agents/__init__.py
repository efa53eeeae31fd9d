"""The real Codex CLI and opencode, on loopback against a scripted model: make test-agents"""
