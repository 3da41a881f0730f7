apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: mailer
  namespace: shop
spec:
  scaleTargetRef:
    name: mailer
  triggers:
    - type: redis
      metadata:
        addressFromEnv: REDIS_ADDRESS
        listName: mail
      authenticationRef:
        name: redis
---
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata:
  name: redis
  namespace: shop
spec:
  secretTargetRef:
    - parameter: password
      name: redis-login
      key: redis-password
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: mailer
  namespace: shop
spec:
  selector:
    matchLabels:
      app: mailer
  template:
    metadata:
      labels:
        app: mailer
    spec:
      containers:
        - name: app
          image: registry.example.com/mailer
          env:
            - name: REDIS_ADDRESS
              value: redis.jobs:6379
---
apiVersion: v1
kind: Service
metadata:
  name: mailer
  namespace: shop
spec:
  selector:
    app: mailer
  ports:
    - port: 80
      targetPort: 8080
