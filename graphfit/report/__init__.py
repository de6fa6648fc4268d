"""Render a command's result as text, JSON, SARIF, Markdown or HTML. Nothing here computes one."""
