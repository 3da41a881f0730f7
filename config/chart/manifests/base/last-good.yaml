# The controllers keep the last good version of each setting and plugin file here.
# With no `data` in this file, applying it again keeps what they stored.
apiVersion: v1
kind: ConfigMap
metadata:
  name: podtide-last-good
