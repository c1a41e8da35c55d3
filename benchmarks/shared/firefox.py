"""Drives an ordinary Firefox by WebDriver BiDi. Playwright needs a build of its own."""

import json
import subprocess
from base64 import b64decode
from contextlib import contextmanager

from websockets.sync.client import connect

_UNTIL_DRAWN = """
  await new Promise((resolve) => setTimeout(resolve, 20));
  while (!document.querySelector("main[aria-busy=false]:not(:has([aria-busy=true]))"))
    await new Promise((resolve) => setTimeout(resolve, 5));
"""


class Firefox:
    def __init__(self, socket):
        self.socket, self.logged = socket, []
        self.send("session.new", capabilities={})
        self.send("session.subscribe", events=["log.entryAdded"])
        self.tab = self.send("browsingContext.create", type="tab")["context"]

    def send(self, method, **parameters):
        self.socket.send(json.dumps({"id": 1, "method": method, "params": parameters}))
        while (message := json.loads(self.socket.recv(timeout=120)))["type"] == "event":
            self.logged.append(message["params"]["text"])
        assert message["type"] == "success", message
        return message["result"]

    def open(self, address):
        self.send("browsingContext.navigate", context=self.tab, url=address, wait="complete")

    def evaluate(self, code):
        """What the code returns, once the report has drawn its page."""
        expression = f"(async () => {{ {_UNTIL_DRAWN} {code} }})().then(JSON.stringify)"
        outcome = self.send("script.evaluate", expression=expression, target={"context": self.tab}, awaitPromise=True)
        assert outcome["type"] == "success", outcome
        return json.loads(outcome["result"].get("value", "null"))

    def print_on_a4(self):
        paper = {"width": 21, "height": 29.7}
        return b64decode(self.send("browsingContext.print", context=self.tab, page=paper, shrinkToFit=False)["data"])


@contextmanager
def started(program, folder):
    """A Firefox with a new profile in `folder`, where it also saves its downloads."""
    settings = {"browser.download.folderList": 2, "browser.download.dir": str(folder)}
    (folder / "user.js").write_text("".join(f"user_pref({json.dumps(item)[1:-1]});" for item in settings.items()))
    command = [program, "--headless", "--no-remote", "--profile", folder, "--remote-debugging-port", "0"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        try:
            address = next(line.split()[-1] for line in process.stderr if "BiDi listening on" in line)
            with connect(f"{address}/session", max_size=None, proxy=None) as socket:
                yield Firefox(socket)
        finally:
            process.kill()
