"""Headless Chromium, driven over its debugging pipe. `python tests/browser.py PAGE.html OUT.png [WIDTH [HEIGHT]]`
takes a screenshot."""

import base64
import json
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from samples import wait_for

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
FLAGS = """--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --hide-scrollbars
--disable-component-update --disable-sync --disable-dev-shm-usage --remote-debugging-pipe""".split()
FLAGS.append("--host-resolver-rules=MAP * ~NOTFOUND")  # or it looks up its maker's hosts at every start
CODES = {"Tab": 9, "Enter": 13, "Escape": 27, "End": 35}


class Browser:
    def __init__(self, process):
        self._process, self._buffer, self._calls, self._session = process, b"", 0, {}
        self.events = []
        target = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", flatten=True, **target)
        for domain in ("Page", "Runtime", "Network", "Log"):
            self.call(f"{domain}.enable")

    def call(self, method, **params):
        self._calls += 1
        message = {"id": self._calls, "method": method, "params": params, **self._session}
        self._process.stdin.write(json.dumps(message).encode() + b"\0")
        self._process.stdin.flush()
        while (answer := self._next()).get("id") != self._calls:
            pass
        assert "error" not in answer, answer
        return answer["result"]

    def open(self, page, width=1280, height=900):
        self.call("Emulation.setDeviceMetricsOverride", width=width, height=height, deviceScaleFactor=1, mobile=False)
        self.events.clear()
        self.call("Page.navigate", url=Path(page).resolve().as_uri())
        while not self._seen("Page.loadEventFired"):
            self._next()

    def run(self, script):
        result = self.call("Runtime.evaluate", expression=script, returnByValue=True)
        assert "exceptionDetails" not in result, result
        return result["result"].get("value")

    def each(self, selector, value="e.innerText"):
        """`value` of each visible element `e`."""
        return self.run(
            f"[...document.querySelectorAll({selector!r})].filter(e => e.checkVisibility()).map(e => {value})"
        )

    def choose(self, name, text):
        self.run(f"""{{
            const select = document.getElementById({name!r});
            select.value = [...select.options].find(option => option.text === {json.dumps(text)}).value;
            select.dispatchEvent(new Event("change"));
        }}""")

    def press(self, *keys):
        """Such as "a", "Enter" and "Control+Enter"."""
        for name in keys:
            key = name.removeprefix("Control+")
            event = {"key": key, "modifiers": 2 * (key != name), "windowsVirtualKeyCode": CODES.get(key, 0)}
            text = {"text": key} if len(key) == 1 else {"text": "\r"} if name == "Enter" else {}
            self.call("Input.dispatchKeyEvent", type="keyDown", **event, **text)
            self.call("Input.dispatchKeyEvent", type="keyUp", **event)

    def download(self, key, path):
        """Press the key that saves this file."""
        path.unlink(missing_ok=True)
        self.call("Page.setDownloadBehavior", behavior="allow", downloadPath=str(path.parent))
        self.press(key)
        wait_for(path.exists)
        return path

    def requests(self):
        urls = (event["request"]["url"] for event in self._seen("Network.requestWillBeSent"))
        return [url for url in urls if not url.startswith("data:")]

    def errors(self):
        return self._seen("Runtime.exceptionThrown") + self._seen("Log.entryAdded")

    def screenshot(self, to, height=None, top=0):
        width, whole = self.run("[innerWidth, document.documentElement.scrollHeight]")
        clip = {"x": 0, "y": top, "width": width, "height": height or whole - top, "scale": 1}
        data = self.call("Page.captureScreenshot", clip=clip, captureBeyondViewport=True)["data"]
        Path(to).write_bytes(base64.b64decode(data))

    def _seen(self, method):
        return [event["params"] for event in self.events if event.get("method") == method]

    def _next(self):
        while b"\0" not in self._buffer:
            data = self._process.stdout.read1()
            assert data, "Chromium has ended"
            self._buffer += data
        message, _, self._buffer = self._buffer.partition(b"\0")
        self.events.append(json.loads(message))
        return self.events[-1]


@contextmanager
def chromium():
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        flags = [*FLAGS, f"--user-data-dir={profile}", *(["--no-sandbox"] if os.geteuid() == 0 else [])]
        # Chromium reads descriptor 3 and writes to 4, and ends when 3 is closed.
        command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh", CHROMIUM, *flags]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
            try:
                yield Browser(process)
            finally:
                process.terminate()


if __name__ == "__main__":
    page, to, *size = sys.argv[1:]
    with chromium() as browser:
        browser.open(page, *map(int, size[:1]))
        browser.screenshot(to, *map(int, size[1:]))
