"""The names that a study may hold. A project keeps its own, and any other name comes from a fixed list.

Users name their own tools and sub-agents, and those names can say what they work on, so they are grouped.
"""

import re
from functools import lru_cache

MCP_TOOLS, OTHER_TOOLS, CUSTOM_AGENT, HOME_FOLDER = "MCP tools", "other tools", "custom", "~"
_TOOLS_BY_AGENT = {
    "Claude Code": "Agent AskUserQuestion Bash BashOutput Edit ExitPlanMode Glob Grep LS LSP MultiEdit "
    "NotebookEdit PowerShell Read Skill Task TaskOutput TodoWrite ToolSearch WebFetch WebSearch Write",
    "Codex": "apply_patch exec exec_command local_shell shell shell_command spawn_agent update_plan "
    "view_image wait wait_agent web_search write_stdin",
    "opencode and pi": "bash edit find glob grep list ls patch read skill task todowrite webfetch write",
    "Gemini CLI": "google_web_search grep_search list_directory read_file read_many_files replace "
    "run_shell_command search_file_content web_fetch write_file",
    "OpenHands": "browser execute_bash execute_ipython_cell file_editor str_replace_editor terminal",
}
_TOOLS = frozenset(" ".join(_TOOLS_BY_AGENT.values()).split())
_AGENT_TYPES = frozenset(
    {"Bash", "Explore", "Plan", "claude-code-guide", "fork", "general-purpose", "statusline-setup"}
    | {"compact", "default", "explorer", "review", "worker"}
)
_HOME = re.compile(r"(/mnt/\w|/var|\w:)?/(home|Users)/[^/]+|/root")
_WORKTREE = re.compile(r"/\.(claude/)?worktrees/.*")
_LONGEST_NAME = 60


def tool_name(name: str) -> str:
    return name if name in _TOOLS else MCP_TOOLS if name.startswith("mcp_") else OTHER_TOOLS


def agent_type(name: str) -> str:
    return name if name in _AGENT_TYPES or not name else CUSTOM_AGENT


@lru_cache(maxsize=1024)
def project_name(folder: str) -> str:
    """Return the last part of a working folder. A home folder's would be the name of its user."""
    path = _WORKTREE.sub("", folder.replace("\\", "/")).rstrip("/")
    name = HOME_FOLDER if _HOME.fullmatch(path) else path.rpartition("/")[2]
    return "".join(filter(str.isprintable, name))[:_LONGEST_NAME]
