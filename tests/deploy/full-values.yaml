# Every value of the chart, changed from its default.
image: { repository: example.com/stint, tag: "1.2", pullPolicy: Always }
imagePullSecrets: [{ name: registry }]
existingSecret: credentials
objectStore: { endpoint: "https://store.example.com", region: north-1 }
tls: { secretName: certificate }
config: |
  max-running = 200
  rate-card = "lab"

  [rate-cards.lab]
  cpu-used = 0.01
hostPaths: { data: /srv/stint data, cache: /srv/cache }
service: { type: LoadBalancer, port: 443, sessionAffinity: ClientIP, annotations: { example.com/internal: "true" } }
shutdown: { drainSeconds: 3600, saveSeconds: 600 }
resources:
  requests: { cpu: "16", memory: 64Gi }
  limits: { memory: 64Gi }
nodeSelector: { example.com/stint: "true" }
tolerations: [{ key: example.com/stint, operator: Exists, effect: NoSchedule }]
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms:
        - matchExpressions: [{ key: kubernetes.io/arch, operator: In, values: [amd64] }]
priorityClassName: sandboxes
serviceAccountName: store-access
podAnnotations: { example.com/team: agents }
podLabels: { tier: "1" }
extraEnv:
  - name: STINT_SMTP_URL
    valueFrom: { secretKeyRef: { name: mail, key: url } }
extraVolumes: [{ name: authority, configMap: { name: authority } }]
extraVolumeMounts: [{ name: authority, mountPath: /etc/authority }]
