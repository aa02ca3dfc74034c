base: healthy
description: Fabric Manager is not running on an NVSwitch machine
driver: {fabric_ready: false}
