"""Where podtide's own pods listen."""

# The activator's request ports are the ones that Knative's ingresses expect behind a revision's Service.
ACTIVATOR_HTTP1_PORT = 8012
ACTIVATOR_H2C_PORT = 8013
# For Knative's system-internal-tls, on activators and queue-proxies alike.
INTERNAL_TLS_PORT = 8112
LINK_PORT = 8444
# An activator dials the port of this name on each controller's pod, and trusts only the certificate in this annotation.
LINK_PORT_NAME = "link-tls"
LINK_CERTIFICATE_KEY = "podtide.dev/link-certificate"
LINK_SERVER_NAME = "podtide-link"
ADMIN_PORT = 9090
WEBHOOK_PORT = 8443
# In podtide's namespace: the webhook's `tls.crt` and `tls.key`, and the `path` that only the API server is told.
WEBHOOK_SECRET = "podtide-webhook"
MAX_FRAME_BYTES = 4 * 2**20
# The audience of the activator's link token, which makes that token useless against the API server.
LINK_AUDIENCE = "podtide-link"
