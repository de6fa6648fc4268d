"""Write the references of rules, findings and facts from their docstrings."""

from pathlib import Path

from graphfit.manual import fact_meanings, finding_pages, rule_pages
from graphfit.report.pages import generated_files

ROOT = Path(__file__).parent.parent


def main() -> None:
    (ROOT / "rules").mkdir(exist_ok=True)
    for stale in (ROOT / "rules").glob("*.md"):
        stale.unlink()
    for path, text in generated_files(rule_pages(), finding_pages(), fact_meanings()).items():
        (ROOT / path).write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main()
