"""A run as Jupyter shows it. It has no scripts, so a saved notebook stays small and shows anywhere."""

from html import escape

from fabricsim.views.run_tables import run_tables
from fabricsim.views.shortcuts import shortcuts_tables
from fabricsim.views.source import Run
from fabricsim.views.verdict import run_verdict


def notebook_html(run: Run) -> str:
    """Return the HTML that shows a run in a notebook."""
    summary = run.summary
    warnings = "".join(f"<p><b>Warning:</b> {escape(warning)}</p>" for warning in summary["warnings"])
    shown = [*run_tables(run), *shortcuts_tables(summary, "Shortcuts")]
    tables = "".join(f"<div>{table.__html__()}</div>" for table in shown)
    return (
        f"<div><h4>{escape(summary['name'])} ({escape(summary['engine'])} engine, seed {summary['seed']})</h4>"
        f"<p>{escape(' '.join(run_verdict(run)))}</p>{warnings}"
        f'<div style="display:flex;flex-wrap:wrap;gap:0 2em">{tables}</div>'
        f"<p>Tables: {', '.join(run.recorded) or 'none'}. Figures: <code>.plot.fabric()</code>, "
        "<code>.plot.timeline()</code>, <code>.plot.budget()</code>, <code>.plot.queues()</code>.</p></div>"
    )
