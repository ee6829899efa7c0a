"""A small table of results, and a writer of minimal xlsx workbooks."""

import io
import zipfile

HEADER = ("arm", "task", "score")
ROWS = [("a", "café", 0.25), ("a", "café", 0), ("b", "café", 1), ("b", "café", 0.85)]


def workbook(*sheets, extra=""):
    def cell(at, value):
        if isinstance(value, str):
            return f'<c r="{at}" t="inlineStr"><is><t>{value}</t></is></c>'
        return f'<c r="{at}"><v>{value}</v></c>'

    data, numbers = io.BytesIO(), range(1, len(sheets) + 1)
    kind = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
    with zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED) as archive:

        def add(name, text):
            archive.writestr(zipfile.ZipInfo(name), text)

        main = f'<Relationship Id="r" Type="{kind}/officeDocument" Target="xl/workbook.xml"/>'
        add("_rels/.rels", f"<Relationships>{main}</Relationships>")
        names = "".join(f'<sheet name="S{n}" sheetId="{n}" r:id="r{n}"/>' for n in numbers)
        add("xl/workbook.xml", f'<workbook xmlns:r="{kind}"><sheets>{names}</sheets></workbook>')
        links = (f'<Relationship Id="r{n}" Type="{kind}/worksheet" Target="worksheets/s{n}.xml"/>' for n in numbers)
        add("xl/_rels/workbook.xml.rels", f"<Relationships>{''.join(links)}</Relationships>")
        for n, rows in enumerate(sheets, 1):
            lines = (
                "".join(cell(f"{c}{r}", v) for c, v in zip("BCD", row, strict=False)) for r, row in enumerate(rows, 3)
            )
            body = "".join(f"<row>{line}</row>" for line in lines)
            add(f"xl/worksheets/s{n}.xml", f"<worksheet><sheetData>{body}{extra}</sheetData></worksheet>")
    return data.getvalue()


def zipped(members):
    with zipfile.ZipFile(out := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return out.getvalue()


def parts_of(data):
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def shared_strings(text, cells=1):
    parts = parts_of(workbook([HEADER, *ROWS], extra='<row r="9">' + '<c t="s"><v>0</v></c>' * cells + "</row>"))
    parts["xl/sharedStrings.xml"] = b'<sst uniqueCount="1"><si><t>%b</t></si></sst>' % text
    return parts
