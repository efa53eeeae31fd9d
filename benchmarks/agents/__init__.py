"""The real Codex CLI, opencode and pi, on loopback against a scripted model: make test-agents"""
