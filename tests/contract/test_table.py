from tests.contract.table import PAGE, current_page, table


def test_the_manuals_table_is_current():
    page = PAGE.read_text(encoding="utf-8")
    assert table() in page and page == current_page(), "run: python -m tests.contract.table"
