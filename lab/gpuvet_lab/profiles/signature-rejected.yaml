base: no-driver
description: Secure Boot refuses the installed module
driver: {signature_rejected: true, userspace: 580.95.05}
