# The Job register-webhook adds a random `token`, which a scraper needs to see the series of revisions.
apiVersion: v1
kind: Secret
metadata:
  name: podtide-metrics
