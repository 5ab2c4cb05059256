"""A cookie jar for pyarrow, which has none. Copy this file into your project."""

import re
import threading
import time
from email.utils import mktime_tz, parsedate_tz

from pyarrow import flight


def is_deletion(attributes: list[str]) -> bool:
    settings = dict(a.lower().split("=", 1) for a in attributes if "=" in a)
    if re.fullmatch(r"-?\d+", settings.get("max-age", "")):
        return int(settings["max-age"]) <= 0
    expires = parsedate_tz(settings.get("expires", ""))
    return expires is not None and mktime_tz(expires) <= time.time()


class CookieJar(flight.ClientMiddlewareFactory):
    """The cookies of one session with one server."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.cookies: dict[str, str] = {}

    def start_call(self, info: flight.CallInfo) -> "CookieCall":
        return CookieCall(self)


class CookieCall(flight.ClientMiddleware):
    def __init__(self, jar: CookieJar) -> None:
        self.jar = jar
        self.seen: set[str] = set()

    def sending_headers(self) -> dict[str, list[str]]:
        with self.jar.lock:
            return {"cookie": [f"{k}={v}" for k, v in self.jar.cookies.items()]}

    def received_headers(self, headers: dict[str, list[str]]) -> None:
        # This runs for headers and again for trailers. A repeat is skipped,
        # because a later call may have replaced that cookie in between.
        for line in headers.get("set-cookie", []):
            if line in self.seen:
                continue
            self.seen.add(line)
            pair, *attributes = (part.strip() for part in line.split(";"))
            name, _, value = pair.partition("=")
            with self.jar.lock:
                if is_deletion(attributes):
                    self.jar.cookies.pop(name, None)
                else:
                    self.jar.cookies[name] = value
