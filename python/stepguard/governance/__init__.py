"""Controls what an agent's tools may do, with permissions, approval, an audit log and a workspace.

Any call that is not known to be allowed is refused with `ToolDenied`. This is not an OS sandbox.
"""

from stepguard.errors import ToolDenied
from stepguard.governance._approval import ApprovalPolicy, ApprovalRequest
from stepguard.governance._audit import AuditLog, AuditReport, verify_audit_log
from stepguard.governance._grants import CommandPrefix
from stepguard.governance._registry import ToolRegistry
from stepguard.governance._shell import Shell, classify_command
from stepguard.governance._terminal import terminal_approver
from stepguard.governance._workspace import Workspace

__all__ = [
    "ApprovalPolicy",
    "ApprovalRequest",
    "AuditLog",
    "AuditReport",
    "CommandPrefix",
    "Shell",
    "ToolDenied",
    "ToolRegistry",
    "Workspace",
    "classify_command",
    "terminal_approver",
    "verify_audit_log",
]
