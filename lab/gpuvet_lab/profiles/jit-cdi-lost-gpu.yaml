base: lost-gpu
description: GPU 3 of 8 has fallen off the bus, so the runtime refuses every container that asks for all
node: {toolkit: 1.19.0}
