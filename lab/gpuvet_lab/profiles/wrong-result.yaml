base: healthy
description: GPU 5 of 8 computes one wrong element
gpus:
  at:
    5: {wrong_element: 777}
