"""JupyterLab in Chromium, as a user meets it."""

import contextlib
import json
import shutil

from playwright.sync_api import expect, sync_playwright

from tests.lab.server import BASE, DATA, serve
from tests.notebooks import write_notebook

PATIENCE_MS = 90_000
FLAGS = ["--LabApp.expose_app_in_browser=True", "--LabApp.extension_manager=readonly"]
expect.set_options(timeout=PATIENCE_MS)


class Lab:
    def __init__(self, server, page):
        self.server = server
        self.page = page
        self.errors = []
        self.requests = []
        page.set_default_timeout(PATIENCE_MS)
        page.on("pageerror", lambda error: self.errors.append(error.stack))
        page.on("request", lambda r: "/jupyter-pool/" in r.url and self.requests.append(r.url))
        self.sidebar = page.locator(".jp-Pool-sidebar")
        self.own = self.sidebar.get_by_role("region", name="This notebook")
        self.status = page.locator(".jp-Pool-status")
        self.view = page.locator(".jp-Pool-view:visible")
        self.notebook = page.locator(".jp-Notebook:visible")
        self.dialog = page.locator(".jp-Dialog")

    def command(self, command, **arguments):
        script = "([command, args]) => void window.jupyterapp.commands.execute(command, args)"
        self.page.evaluate(script, [command, arguments])

    def from_palette(self, label):
        self.command("apputils:activate-command-palette")
        self.page.locator(".jp-ModalCommandPalette input").fill(label)
        self.page.locator(".lm-CommandPalette-itemLabel").get_by_text(label, exact=True).click()

    def open_notebook(self, name, *sources):
        write_notebook(self.server.root / name, *sources or [""])
        self.bring_up(name)

    def bring_up(self, name):
        self.command("docmanager:open", path=name)
        expect(self.page.locator("#jp-main-statusbar")).to_contain_text(name)
        expect(self.page.locator("#jp-main-statusbar")).to_contain_text("Idle")

    def sources(self):
        return self.page.evaluate(
            "window.jupyterapp.shell.currentWidget.model.sharedModel.cells.map(own => own.source)"
        )

    def card(self, name):
        return self.sidebar.get_by_role("article", name=name, exact=True)

    def expand(self, name):
        self.card(name).locator(".jp-Pool-fold").first.click()
        return self.card(name)

    def cell(self, text):
        return self.notebook.locator(".jp-CodeCell").filter(has_text=text)

    def run(self, text):
        """Starts the cell that holds `text`, and returns its output area."""
        self.cell(text).locator(".jp-InputPrompt").click()
        self.command("notebook:run-cell")
        return self.cell(text).locator(".jp-OutputArea")

    def press(self, label, within=None):
        (within or self.sidebar).get_by_role("button", name=label, exact=True).click()

    def dismiss(self):
        self.dialog.locator(".jp-Dialog-button").first.click()
        expect(self.dialog).to_be_hidden()

    def open_pool(self, profile, workers, options=""):
        self.own.get_by_label("Profile").select_option(profile)
        self.own.get_by_label("Workers").fill(str(workers))
        self.own.get_by_label("Options").fill(options)
        self.press("Open Pool")

    def worker(self, rank):
        return self.sidebar.locator(f'.jp-Pool-worker[aria-label^="Worker {rank}:"]')

    def reset(self):
        self.page.evaluate("""() => {
            for (const widget of [...window.jupyterapp.shell.widgets('main')]) widget.dispose();
        }""")
        for session in self.server.fetch("GET", f"{BASE}api/sessions").json():
            self.server.fetch("DELETE", f"{BASE}api/sessions/{session['id']}")
        if self.dialog.count():
            self.dismiss()
        self.command("jupyter-pool:show")


@contextlib.contextmanager
def open_page(home, **window):
    """A tab of a new browser, for a JupyterLab whose settings are in `home`."""
    chromium = shutil.which("chromium")
    assert chromium, "Install Debian's chromium, or run `make test-browser`."
    assert (DATA / "share").is_dir(), "The bundle is not built. Run `make test-browser`."
    quiet = home / "config/lab/user-settings/@jupyterlab/apputils-extension"
    quiet.mkdir(parents=True)
    settings = {"fetchNews": "false", "checkForUpdates": False}
    (quiet / "notification.jupyterlab-settings").write_text(json.dumps(settings))
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu"])
        context = browser.new_context(**{"viewport": {"width": 1200, "height": 800}} | window)
        yield context.new_page()
        browser.close()


@contextlib.contextmanager
def open_lab(home, **window):
    with serve("jupyterlab", home, *FLAGS) as server, open_page(home, **window) as page:
        lab = Lab(server, page)
        page.goto(f"{server.url}lab?token={server.token}")
        page.get_by_role("tab", name="Pools").click()
        yield lab
