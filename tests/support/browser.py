"""Drives headless Chromium through its DevTools protocol, over a pipe."""

import base64
import contextlib
import json
import os
import subprocess

from support.processes import require_program
from support.util import wait_until

FLAGS = (
    "headless disable-gpu disable-quic no-first-run disable-background-networking "
    "disable-component-update disable-sync hide-scrollbars remote-debugging-pipe"
)
ONLY_LOOPBACK = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"

# Chromium reads commands from descriptor 3, and writes to descriptor 4.
WITH_PIPES = 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1'


class Browser:
    """One tab. errors collects the page's uncaught exceptions and content policy violations."""

    def __init__(self, process):
        self.errors = []
        self._process = process
        self._unread = b""
        self._last_id = 0
        self._session = {}
        target = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", **target, flatten=True)
        self.call("Runtime.enable")
        self.call("Log.enable")
        self.resize(1280, 900)

    def _receive(self):
        while b"\0" not in self._unread:
            chunk = self._process.stdout.read1()
            assert chunk, "Chromium has exited"
            self._unread += chunk
        text, _, self._unread = self._unread.partition(b"\0")
        message = json.loads(text)
        is_violation = message.get("params", {}).get("entry", {}).get("source") == "security"
        if message.get("method") == "Runtime.exceptionThrown" or is_violation:
            self.errors.append(message["params"])
        return message

    def call(self, method, **params):
        self._last_id += 1
        command = {"id": self._last_id, "method": method, "params": params, **self._session}
        self._process.stdin.write(json.dumps(command).encode() + b"\0")
        self._process.stdin.flush()
        while (reply := self._receive()).get("id") != self._last_id:
            pass
        assert "result" in reply, reply
        return reply["result"]

    def evaluate(self, function, *arguments):
        """Calls a JavaScript function in the page, and returns its result."""
        expression = f"({function})(...{json.dumps(arguments)})"
        result = self.call("Runtime.evaluate", expression=expression, returnByValue=True)
        assert "exceptionDetails" not in result, result
        return result["result"].get("value")

    def open(self, url):
        result = self.call("Page.navigate", url=url)
        assert "errorText" not in result, result

    def resize(self, width, height, *, is_phone=False):
        metrics = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": is_phone}
        self.call("Emulation.setDeviceMetricsOverride", **metrics)

    def text(self, selector):
        """The element's visible text on one line, or "" if there is no such element."""
        text = self.evaluate("s => document.querySelector(s)?.innerText ?? ''", selector)
        return " ".join(text.split())

    def wait_for_text(self, selector, *parts):
        """Waits until the element's text has every part, and returns the text."""
        seen = [""]

        def has_parts():
            seen[0] = self.text(selector)
            return all(part in seen[0] for part in parts)

        try:
            wait_until(has_parts, f"{parts} in {selector}")
        except BaseException as error:
            error.add_note(f"{selector} reads: {seen[0]}\nerrors: {self.errors}")
            raise
        return seen[0]

    def click(self, selector):
        self.evaluate("s => document.querySelector(s).click()", selector)

    def type(self, selector, text):
        """Replaces the text of an input."""
        self.evaluate(
            "s => { const i = document.querySelector(s); i.focus(); i.select() }", selector
        )
        self.call("Input.insertText", text=text)

    def screenshot(self, path):
        size = self.call("Page.getLayoutMetrics")["cssContentSize"]
        shot = self.call(
            "Page.captureScreenshot", captureBeyondViewport=True, clip=size | {"scale": 1}
        )
        path.write_bytes(base64.b64decode(shot["data"]))


@contextlib.contextmanager
def open_browser(directory, *flags):
    require_program("chromium", "chromium")
    command = ["sh", "-c", WITH_PIPES, "sh", "chromium", f"--user-data-dir={directory}", *flags]
    command += [ONLY_LOOPBACK, *(f"--{flag}" for flag in FLAGS.split())]
    command += ["--no-sandbox"] if os.geteuid() == 0 else []
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            browser = Browser(process)
            yield browser
            assert not browser.errors
        finally:
            process.terminate()
