"""Small retrieval flows, and documents for them."""

import base64
import io
from pathlib import Path

from orchestrator import load
from tests.support.flowise import FlowiseBuilder

KEEPER = "The lighthouse keeper is Ingrid."
FERRY = "Ferry tickets cost nine crowns."
BAKERY = "The bakery opens at dawn."
FACTS = {"keeper.txt": KEEPER, "ferry.txt": FERRY, "bakery.txt": BAKERY}


def write_documents(files=FACTS, name="docs"):
    for file, content in files.items():
        path = Path(name, file)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return name


def to_data_url(content):
    return (
        "data:text/plain;base64," + base64.b64encode(content.encode() if isinstance(content, str) else content).decode()
    )


def encode_inline_file(name, content):
    """Encode a file as the canvas saves it."""
    return f"{to_data_url(content)},filename:{name}"


def build_rag_upload(name, content):
    return {"type": "file:rag", "name": name, "mime": "text/plain", "data": to_data_url(content)}


def build_qa_flow(store="memoryVectorStore", *, canvas=None, document=None, embeddings=None, ending=True, **inputs):
    """Build a retrieval QA flow over `store`, which by default loads the directory /corpus."""
    canvas = canvas or FlowiseBuilder()
    document = document or canvas.add_node("folderFiles", folderPath="/corpus", recursive=True)
    embeddings = embeddings or canvas.add_node("openAIEmbeddings")
    retriever = canvas.add_node(store, document=[document], embeddings=embeddings, **{"topK": 1, **inputs})
    if ending:
        chain = {"model": canvas.add_model(), "vectorStoreRetriever": retriever, "returnSourceDocuments": True}
        canvas.add_node("retrievalQAChain", **chain)
    return canvas.to_export()


def retrieve_source_texts(flow, question, **options):
    return [source.text for source in flow.run(question, **options).sources]


def run_loader(type_, /, *, settings=None, splitter=None, **inputs):
    """Run one loader and return its documents as a downstream function receives them."""
    canvas = FlowiseBuilder()
    if splitter:
        inputs["textSplitter"] = canvas.add_node(splitter[0], **splitter[1])
    variables = {"documents": canvas.add_node(type_, output="document", **inputs)}
    canvas.add_node(
        "customFunction", output="EndingNode", functionInputVariables=variables, javascriptFunction="return $documents"
    )
    return load(canvas.to_export(), db=":memory:", settings=settings).run("Go").json


def get_page_contents(documents):
    return [document["pageContent"] for document in documents]


def build_pdf(*pages):
    from pypdf import PdfWriter
    from pypdf.generic import DecodedStreamObject, DictionaryObject, NameObject

    def build_dictionary(**entries):
        named = {key: NameObject(f"/{value}") if isinstance(value, str) else value for key, value in entries.items()}
        return DictionaryObject({NameObject(f"/{key}"): value for key, value in named.items()})

    writer, content = PdfWriter(), io.BytesIO()
    for text in pages:
        page, stream = writer.add_blank_page(300, 300), DecodedStreamObject()
        stream.set_data(f"BT /F 12 Tf 10 200 Td ({text}) Tj ET".encode())
        page.replace_contents(stream)
        page[NameObject("/Resources")] = build_dictionary(
            Font=build_dictionary(F=build_dictionary(Type="Font", Subtype="Type1", BaseFont="Helvetica"))
        )
    writer.write(content)
    return content.getvalue()
