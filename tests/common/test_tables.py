from pool._common.tables import ALERT_STYLE, Table


def test_every_part_stays_text_and_only_alerts_are_marked():
    html = Table("<i>", ["<u>"], [["<s>"], [None], [3]], "<q>", alerts=[2])._repr_html_()
    assert all(f"<{tag}>" not in html and f"&lt;{tag}&gt;" in html for tag in "iusq")
    assert "None" not in html
    assert [ALERT_STYLE in row for row in html.split("<tr")[1:]] == [False, False, False, True]
