"""`podtide convert`: turns KEDA's ScaledObjects into PodAutoscalers and sources, offline."""
