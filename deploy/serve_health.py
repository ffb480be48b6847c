"""The `serve` image's health check: succeeds if /health of the endpoint beside it answers 200."""

import http.client
import os
import ssl
import sys

connection = http.client.HTTPConnection("127.0.0.1", 8000)
if "MOEGATE_TLS_CERT" in os.environ:
    # The certificate need not name loopback, and the request holds no secret.
    context = ssl.create_default_context()
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    connection = http.client.HTTPSConnection("127.0.0.1", 8000, context=context)
connection.request("GET", "/health")
reply = connection.getresponse()
print(reply.read().decode())
sys.exit(reply.status != 200)
