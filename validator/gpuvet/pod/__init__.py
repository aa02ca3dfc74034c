"""What runs inside pods. Nothing here imports click or rich, so that a pod starts fast."""
