"""The container's health check. It exits with 1, and says why, unless the site's /healthz gives 200."""

import os
import ssl
import sys
from http.client import HTTPConnection, HTTPException, HTTPSConnection

host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(os.environ["BPRE_HOST"], os.environ["BPRE_HOST"])
port = int(os.environ["BPRE_PORT"])
# The site may have a certificate, which is for another name than this address. No secret is sent.
unchecked = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
unchecked.check_hostname, unchecked.verify_mode = False, ssl.CERT_NONE

failures = []
for connection in (HTTPConnection(host, port, timeout=4), HTTPSConnection(host, port, timeout=4, context=unchecked)):
    try:
        connection.request("GET", "/healthz")
        status = connection.getresponse().status
    except (OSError, HTTPException) as error:
        failures.append(error)
    else:
        sys.exit(0 if status == 200 else f"/healthz gives {status}.")
sys.exit(f"The site does not answer: {failures[0]}")
