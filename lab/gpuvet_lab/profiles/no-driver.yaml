description: A T4 on the PCI bus, with no driver and no nvidia runtime handler
gpus: {model: t4, count: 1}
