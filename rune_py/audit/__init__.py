"""An artifact gives facts; facts and a policy give a report."""

from rune_py.audit.policy import Policy, load_policy
from rune_py.audit.report import FileFacts, Finding, Report, TraceFacts
from rune_py.audit.static import audit_files
from rune_py.audit.trace import audit_trace_file, trace_program

__all__ = [
    "FileFacts",
    "Finding",
    "Policy",
    "Report",
    "TraceFacts",
    "audit_files",
    "audit_trace_file",
    "load_policy",
    "trace_program",
]
