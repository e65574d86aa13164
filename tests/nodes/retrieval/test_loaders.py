import io
import json
import shutil
import tomllib
from pathlib import Path

import pytest

from orchestrator import FlowError, LimitError, Limits, RunError, Settings, check, load
from orchestrator.nodes.base.size_limits import ExpansionBudget
from orchestrator.nodes.base.text_extraction import extract_text
from tests.support.flowise import FlowiseBuilder
from tests.support.retrieval import (
    FERRY,
    KEEPER,
    build_pdf,
    build_qa_flow,
    encode_inline_file,
    get_page_contents,
    retrieve_source_texts,
    run_loader,
    write_documents,
)
from tests.support.vendor import VendorResponse

PEOPLE = json.dumps([{"name": "Ada", "bio": {"text": "Counts."}, "age": 36}])


@pytest.mark.parametrize(
    ("type_", "inputs", "expected"),
    [
        ("textFile", {"txtFile": encode_inline_file("a.txt", "\ufeffone\r\n\r\ntwo")}, ["one\n\ntwo"]),
        (
            "textFile",
            {"txtFile": json.dumps([encode_inline_file("a.txt", "one"), encode_inline_file("b, c.txt", "two")])},
            ["one", "two"],
        ),
        ("csvFile", {"csvFile": encode_inline_file("a.csv", 'a;b\r\n1;"x\ny"\r\n\r\n')}, ["a: 1\nb: x\ny"]),
        ("csvFile", {"csvFile": encode_inline_file("a.csv", "a,b\n1,2\n3,4"), "columnName": "b"}, ["2", "4"]),
        ("jsonFile", {"jsonFile": encode_inline_file("a.json", PEOPLE)}, ["Ada", "Counts."]),
        ("jsonFile", {"jsonFile": encode_inline_file("a.json", PEOPLE), "pointersName": "bio"}, ["Counts."]),
        (
            "jsonFile",
            {"jsonFile": encode_inline_file("a.json", '[{"a": 1, "b": 2}]'), "separateByObject": True},
            ["a: 1\nb: 2"],
        ),
        (
            "jsonlinesFile",
            {"jsonlinesFile": encode_inline_file("a", '{"t": "x"}\n{"t": "y"}\n'), "pointerName": "t"},
            ["x", "y"],
        ),
        ("pdfFile", {"pdfFile": encode_inline_file("a.pdf", build_pdf("One", "Two"))}, ["One", "Two"]),
        (
            "pdfFile",
            {"pdfFile": encode_inline_file("a.pdf", build_pdf("One", "Two")), "usage": "perFile"},
            ["One\n\nTwo"],
        ),
        (
            "fileLoader",
            {"file": json.dumps([encode_inline_file("a.PDF", build_pdf("One")), encode_inline_file("b.csv", "a\n1")])},
            ["One", "a: 1"],
        ),
    ],
)
def test_inline_files_are_parsed(type_, inputs, expected):
    assert get_page_contents(run_loader(type_, **inputs)) == expected


@pytest.mark.slow
def test_office_files_are_converted_to_text():
    import docx
    import openpyxl
    import pptx

    word_document, workbook, presentation = docx.Document(), openpyxl.Workbook(), pptx.Presentation()
    word_document.add_paragraph("Before")
    word_document.add_table(1, 1).cell(0, 0).text = "Within"
    workbook.active.append(["item", "price"])
    workbook.active.append(["tea", 3])
    presentation.slides.add_slide(presentation.slide_layouts[5]).shapes.title.text = "Plans"
    expected = {
        "a.docx": (word_document, "Before\n\nWithin"),
        "a.xlsx": (workbook, "item: tea\nprice: 3"),
        "a.pptx": (presentation, "Plans"),
    }
    for name, (document, text) in expected.items():
        document.save(content := io.BytesIO())
        assert extract_text(name, content.getvalue(), ExpansionBudget(Limits())) == text


def test_html_is_converted_to_markdown():
    assert (
        extract_text("a.html", b"<script>x()</script><h1>Hi</h1><p>A &amp; B</p>", ExpansionBudget(Limits()))
        == "# Hi\n\nA & B"
    )


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.txt", bytes(range(256)), "not text in a known encoding"),
        ("a.pdf", b"junk", "cannot be read"),
        ("a.docx", b"", "cannot"),
    ],
)
def test_parse_error_names_file(name, content, cause):
    with pytest.raises(FlowError, match=f"fileLoader_0.*{name} .*{cause}"):
        run_loader("fileLoader", file=encode_inline_file(name, content or b"x"))


def test_metadata_is_added_and_omitted():
    inputs = {"pdfFile": encode_inline_file("a.pdf", build_pdf("One")), "metadata": {"year": 2026}}
    [page] = run_loader("pdfFile", **inputs, omitMetadataKeys="pdf.totalPages, loc")
    assert page["metadata"] == {"source": "a.pdf", "pdf": {}, "year": 2026}
    assert run_loader("pdfFile", **inputs, omitMetadataKeys="*")[0]["metadata"] == {"year": 2026}


@pytest.mark.parametrize(
    ("type_", "inputs", "key"),
    [
        ("textFile", {"txtFile": ""}, "textFile_0"),
        ("textFile", {"txtFile": 'FILE-STORAGE::["keeper.txt"]'}, "keeper.txt"),
        ("folderFiles", {"folderPath": "C:\\Users\\ada"}, "C:\\Users\\ada"),
    ],
)
def test_missing_file_is_requirement_and_dry_run_stub(corpus, type_, inputs, key):
    canvas = FlowiseBuilder()
    export = build_qa_flow(canvas=canvas, document=canvas.add_node(type_, **inputs))
    [requirement] = [requirement for requirement in check(export).needs if not requirement.met]
    assert list(tomllib.loads(requirement.fix.partition("[files]")[2])) == [key]
    with pytest.raises(FlowError, match=r"\[files\]"):
        load(export).run("Who?")
    assert "stand-in" in retrieve_source_texts(load(export, dry_run=True), "Who?")[0]
    assert retrieve_source_texts(load(export, settings=Settings(files={key: "docs/keeper.txt"})), "Who?") == [KEEPER]


def test_override_supplies_missing_file(corpus):
    canvas = FlowiseBuilder()
    flow = load(build_qa_flow(canvas=canvas, document=canvas.add_node("textFile", txtFile="")))
    assert retrieve_source_texts(flow, "Price?", overrides={"txtFile": encode_inline_file("a.txt", FERRY)}) == [FERRY]
    with pytest.raises(FlowError, match=r"\[files\]"):
        flow.run("Price?")


@pytest.mark.parametrize("path", ["{here}/private", "/corpus/../private", "/corpus/link", "private", "/corpus2"])
def test_override_cannot_read_outside_bound_directory(corpus, path):
    write_documents({"diary.txt": "A secret."}, "private")
    Path("docs/link").symlink_to("../private")
    Path("docs/diary.txt").symlink_to("../private/diary.txt")
    flow = load(build_qa_flow(topK=9), settings=corpus)
    assert len(retrieve_source_texts(flow, "secret")) == 3
    with pytest.raises(FlowError, match=r"\[files\]"):
        flow.run("secret", overrides={"folderPath": path.format(here=Path.cwd())})


def test_directory_documents_have_relative_names():
    settings = Settings(
        files={".": write_documents({"a/b.md": "B", "a/c/d.txt": "D", "a/.env.txt": "x", "a/e.png": b"\x89"})}
    )
    documents = run_loader("folderFiles", settings=settings, folderPath="a", recursive=True)
    assert [document["metadata"]["source"] for document in documents] == ["b.md", "c/d.txt"]
    assert get_page_contents(run_loader("folderFiles", settings=settings, folderPath="./a")) == ["B"]


@pytest.fixture
def site(vendor):
    pages = {
        "/": '<title>Home</title><body><p>Hi</p><p>there</p><script>x</script><a href="a#top"></a><a href="/gone"></a>',
        "/a": '<body><main>A</main><a href="/"></a><a href="/b"></a><a href="/x.pdf"></a></body>',
        "/b": "<body>B</body>",
        "/map.xml": f"<urlset><url><loc>{vendor.url}/b</loc></url></urlset>",
        "/app": "<body><script>fetch('/b').then(r => r.text()).then(t => document.write(`<h1>${t}</h1>`))</script>",
    }
    vendor.set_responses(
        lambda request: VendorResponse(
            pages.get(request.path, "No"), 200 if request.path in pages else 404, "text/html"
        )
    )
    return vendor.url


@pytest.mark.parametrize(
    ("path", "inputs", "expected"),
    [
        ("/", {}, ["Hi\nthere"]),
        ("/a", {"selector": "main"}, ["A"]),
        ("/", {"relativeLinksMethod": "webCrawl", "limit": 0}, ["Hi\nthere", "A", "B"]),
        ("/", {"relativeLinksMethod": "webCrawl", "limit": "2"}, ["Hi\nthere", "A"]),
        ("/map.xml", {"relativeLinksMethod": "scrapeXMLSitemap"}, ["B"]),
    ],
)
def test_scraper_returns_page_texts(site, path, inputs, expected):
    assert get_page_contents(run_loader("cheerioWebScraper", url=site + path, **inputs)) == expected


def test_scraper_raises_on_missing_page_and_crawl_limit(site):
    with pytest.raises(RunError, match="404"):
        run_loader("cheerioWebScraper", url=site + "/gone")
    settings = Settings(limits=Limits(crawl_pages=2))
    with pytest.raises(LimitError, match="crawl_pages"):
        run_loader("cheerioWebScraper", settings=settings, url=site, relativeLinksMethod="webCrawl", limit=0)


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
@pytest.mark.slow
def test_browser_scraper_runs_page_scripts(site, monkeypatch):
    monkeypatch.setenv("CHROMIUM", shutil.which("chromium"))
    assert get_page_contents(run_loader("puppeteerWebScraper", url=site + "/app", waitForSelector="h1")) == ["B"]


def test_github_loader_filters_files_and_withholds_token(vendor, monkeypatch):
    monkeypatch.setenv("GITHUB_TOKEN", "for-github-alone")
    paths = ["README.md", "docs/a.md", "docs/b.md", "docs/logo.png"]
    tree = {"tree": [{"path": path, "type": "blob", "sha": f"s{index}"} for index, path in enumerate(paths)]}
    vendor.set_responses(tree, lambda request: VendorResponse(request.path, content_type="text/plain"))
    inputs = {
        "repoLink": "https://github.com/o/r/tree/dev/docs",
        "ignorePath": ["b.*"],
        "githubInstanceApi": vendor.url,
    }
    [file] = run_loader("github", **inputs)
    assert (file["pageContent"], file["metadata"]["source"]) == ("/repos/o/r/git/blobs/s1", "docs/a.md")
    assert (vendor.requests[0].path, "authorization" in vendor.requests[0].headers) == (
        "/repos/o/r/git/trees/dev",
        False,
    )


def test_unstructured_loader_converts_elements(vendor):
    vendor.set_responses([{"type": "Title", "text": "Plans", "metadata": {"page_number": 1}}])
    inputs = {
        "fileObject": encode_inline_file("a.odt", "raw"),
        "unstructuredAPIUrl": vendor.url,
        "chunkingStrategy": "by_title",
    }
    metadata = {"page_number": 1, "category": "Title", "source": "a.odt"}
    assert run_loader("unstructuredFileLoader", **inputs) == [{"pageContent": "Plans", "metadata": metadata}]
    assert all(part in vendor.requests[0].body for part in (b'name="files"; filename="a.odt"', b"raw", b"by_title"))


def test_brave_loader_returns_snippets(vendor, monkeypatch):
    monkeypatch.setenv("BRAVE_SEARCH_API_KEY", "brave-key")
    vendor.set_responses({"web": {"results": [{"title": "T", "url": "https://example.com", "description": "Tides"}]}})
    settings = vendor.build_host_settings("api.search.brave.com")
    assert get_page_contents(run_loader("braveSearchApiLoader", settings=settings, query="tides")) == ["Tides"]
    assert vendor.requests[0].query == {"q": "tides"}


def test_api_loader_returns_one_document(vendor):
    vendor.set_responses({"name": "Åse"})
    [document] = run_loader(
        "apiLoader", method="POST", url=f"{vendor.url}/x?key=1", body='{"a": 1}', headers='{"b": "2"}'
    )
    assert document == {"pageContent": '{\n  "name": "Åse"\n}', "metadata": {"url": f"{vendor.url}/x"}}
    assert (vendor.requests[0].json, vendor.requests[0].headers["b"]) == ({"a": 1}, "2")


def test_serpapi_loader_returns_one_document_per_result(vendor, monkeypatch):
    monkeypatch.setenv("SERPAPI_API_KEY", "serp-key")
    vendor.set_responses({"organic_results": [{"title": "T", "link": "L", "snippet": "Tides."}]})
    documents = run_loader("serpApi", query="tides", settings=vendor.build_host_settings("serpapi.com"))
    assert documents == [{"pageContent": "Tides.", "metadata": {"title": "T", "link": "L"}}]


@pytest.mark.slow
def test_office_loaders_read_their_file_inputs():
    import openpyxl
    import pptx

    workbook, presentation, sheet, slides = openpyxl.Workbook(), pptx.Presentation(), io.BytesIO(), io.BytesIO()
    workbook.active.append(["fare"])
    workbook.active.append([9])
    workbook.save(sheet)
    presentation.slides.add_slide(presentation.slide_layouts[0]).shapes.title.text = "Tides"
    presentation.save(slides)
    assert get_page_contents(
        run_loader("microsoftExcel", excelFile=encode_inline_file("a.xlsx", sheet.getvalue()))
    ) == ["fare: 9"]
    assert (
        "Tides"
        in get_page_contents(
            run_loader("microsoftPowerpoint", powerpointFile=encode_inline_file("a.pptx", slides.getvalue()))
        )[0]
    )


def test_scraper_ignores_malformed_link(vendor):
    vendor.set_responses(VendorResponse('<a href="http://[your-server]/">Tides</a>', content_type="text/html"))
    assert get_page_contents(run_loader("cheerioWebScraper", url=vendor.url)) == ["Tides"]
