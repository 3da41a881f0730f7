# Traefik for the sandbox: see docs/tasks/ingress.md. On a real cluster, use the ingress controller that it has.
apiVersion: v1
kind: Namespace
metadata: {name: example}
---
# The front door sends `www.example.com` to the Service `www` in the namespace `example`.
apiVersion: v1
kind: Service
metadata: {name: www, namespace: example}
spec:
  selector: {app: traefik}
  ports: [{port: 80, targetPort: 8000}]
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: traefik, namespace: example}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: traefik}
rules:
  - {apiGroups: [""], resources: [services, secrets, nodes], verbs: [list, watch]}
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch]}
  - {apiGroups: [networking.k8s.io], resources: [ingresses, ingressclasses], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: traefik}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: traefik}
subjects: [{kind: ServiceAccount, name: traefik, namespace: example}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: traefik, namespace: example}
spec:
  selector: {matchLabels: {app: traefik}}
  template:
    metadata: {labels: {app: traefik}}
    spec:
      serviceAccountName: traefik
      containers:
        - name: traefik
          image: traefik
          command: [traefik]
          args:
            - --global.checkNewVersion=false
            - --global.sendAnonymousUsage=false
            - --entryPoints.web.address=:8000
            - --providers.kubernetesIngress
          readinessProbe: {tcpSocket: {port: 8000}}
