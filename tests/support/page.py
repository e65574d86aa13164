"""A page object for the served chat page."""

import threading
from contextlib import ExitStack, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urljoin
from weakref import WeakKeyDictionary

from playwright.sync_api import expect

from tests.support.server import serve_flows

expect.set_options(timeout=20_000)

_VIEWPORT = {"width": 1280, "height": 720}
_IDLE_PAGES = WeakKeyDictionary()
"""The pages that no test uses, by browser."""


class ChatPage:
    def __init__(self, page, server):
        self.page, self.server = page, server
        self.turn = page.locator(".turn").last
        self.answer = self.turn.locator(".answer")
        self.message_box = page.get_by_label("Message")
        self.inspector = page.get_by_role("complementary", name="Node")

    def send_question(self, question):
        self.page.locator(".node").first.wait_for()
        self.page.get_by_label("Message").fill(question)
        self.page.keyboard.press("Enter")

    @property
    def session(self):
        return self.page.url.partition("session=")[2]

    def open_session(self, flow, session):
        self.page.goto(f"{self.server.url}/#flow={flow}&session={session}")

    def get_button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def get_node(self, title):
        return self.page.locator(".node").filter(has=self.page.get_by_text(title, exact=True))

    def wait_for_state(self, state):
        """Wait until the last turn is in `state`."""
        self.page.locator(f".turn:last-child[data-state={state}]").wait_for()

    def get_states(self):
        """Return the state of each node by its title, and of each edge by its endpoints' titles, as in `A > B`."""
        return self.page.evaluate("""() => {
            const title = (id) => document.querySelector(`[data-node="${id}"] strong`).textContent;
            const name = ({node, source, target}) => node ? title(node) : `${title(source)} > ${title(target)}`;
            const all = [...document.querySelectorAll(".node, .edge")];
            return Object.fromEntries(all.map(({dataset}) => [name(dataset), dataset.state]));
        }""")


@contextmanager
def serve_gate():
    """Yield a server whose `url` answers only after `is_open` is set, which keeps a run in progress until then."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            gate.request_count += 1
            gate.is_open.wait(60)
            with suppress(ConnectionError):
                self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n{}")

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as gate:
        gate.url, gate.is_open, gate.request_count = f"http://127.0.0.1:{gate.server_port}/", threading.Event(), 0
        threading.Thread(target=gate.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield gate
        finally:
            gate.is_open.set()
            gate.shutdown()


@contextmanager
def _lease_page(browser):
    """Yield a page that an earlier test has released, because a new one costs Chromium over a second of CPU."""
    idle_pages = _IDLE_PAGES.setdefault(browser, [])
    page = idle_pages.pop() if idle_pages else browser.new_page(reduced_motion="reduce", viewport=_VIEWPORT)
    with ExitStack() as on_failure:
        on_failure.callback(page.close)
        yield page
        page.unroute_all()
        page.context.set_offline(False)
        page.emulate_media(color_scheme="light")
        page.set_viewport_size(_VIEWPORT)
        # A document of the same origin stops the page's scripts, and keeps the renderer process.
        page.goto(urljoin(page.url, "/page/static/logo.svg"))
        page.evaluate("localStorage.clear(); sessionStorage.clear()")
        on_failure.pop_all()
    idle_pages.append(page)


@contextmanager
def open_chat_page(browser, flows, **options):
    """Yield a `ChatPage`. Fail on a script error, a Content Security Policy violation or a cross-origin request."""
    errors = []
    listeners = {
        "pageerror": lambda error: errors.append(error.stack),
        "console": lambda message: "Content Security Policy" in message.text and errors.append(message.text),
        "request": lambda request: request.url.startswith(server.url) or errors.append(request.url),
    }
    with serve_flows(flows, **options) as server, _lease_page(browser) as page:
        for event, listener in listeners.items():
            page.on(event, listener)
        page.goto(server.url)
        yield ChatPage(page, server)
        for event, listener in listeners.items():
            page.remove_listener(event, listener)
        assert not errors, errors
