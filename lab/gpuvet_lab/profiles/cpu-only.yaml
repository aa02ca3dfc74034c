description: No GPU and no driver
