"""Writing workbooks, with no more parts than a reader needs."""

import zipfile
from datetime import date
from pathlib import Path
from xml.sax.saxutils import escape

import pandas as pd

_MAIN = 'xmlns="http://schemas.openxmlformats.org/spreadsheetml/2006/main"'
_RELATIONS = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"


def zipped(name, members):
    with zipfile.ZipFile(name, "w", zipfile.ZIP_DEFLATED) as archive:
        for member, content in members.items():
            archive.writestr(member, content)
    return Path(name)


def xlsx(sheets, stray=""):
    def cell(value):
        if isinstance(value, date):
            return f'<c s="1"><v>{(value - date(1899, 12, 30)).days}</v></c>'
        if isinstance(value, str):
            return f'<c t="inlineStr"><is><t>{escape(value)}</t></is></c>'
        return "<c/>" if pd.isna(value) else f"<c><v>{value}</v></c>"

    members, listed, related = {}, "", ""
    for n, (name, rows) in enumerate(sheets.items(), 1):
        cells = "".join(f"<row>{''.join(map(cell, row))}</row>" for row in rows) + stray
        path = f"worksheets/sheet{n}.xml"
        members[f"xl/{path}"] = f"<worksheet {_MAIN}><sheetData>{cells}</sheetData></worksheet>"
        listed += f'<sheet name="{name}" sheetId="{n}" r:id="r{n}"/>'
        related += f'<Relationship Id="r{n}" Type="{_RELATIONS}/worksheet" Target="{path}"/>'
    book = f'<Relationship Id="b" Type="{_RELATIONS}/officeDocument" Target="xl/workbook.xml"/>'
    styles = '<cellXfs><xf numFmtId="0"/><xf numFmtId="14"/></cellXfs>'
    members["_rels/.rels"] = f"<Relationships>{book}</Relationships>"
    members["xl/workbook.xml"] = (
        f'<workbook {_MAIN} xmlns:r="{_RELATIONS}"><sheets>{listed}</sheets></workbook>'
    )
    members["xl/_rels/workbook.xml.rels"] = f"<Relationships>{related}</Relationships>"
    members["xl/styles.xml"] = f"<styleSheet {_MAIN}>{styles}</styleSheet>"
    return zipped("book.xlsx", members)


def ods(rows):
    def cell(value):
        if isinstance(value, str):
            return f'office:value-type="string" office:string-value="{value}"'
        if isinstance(value, date):
            return f'office:value-type="date" office:date-value="{value}"'
        return "" if pd.isna(value) else f'office:value-type="float" office:value="{value}"'

    cells = ("".join(f"<table:table-cell {cell(value)}/>" for value in row) for row in rows)
    table = "".join(f"<table:table-row>{row}</table:table-row>" for row in cells)
    members = {
        "mimetype": "application/vnd.oasis.opendocument.spreadsheet",
        "META-INF/manifest.xml": "<manifest:manifest/>",
        "content.xml": f'<table:table table:name="one">{table}</table:table>',
    }
    return zipped("book.ods", members)


def sheet(table):
    dated = table.assign(sold=pd.to_datetime(table.sold).dt.date)
    return [list(table), *dated.to_numpy().tolist()]
