base: healthy
description: The CDI spec still lists the previous driver's files
node: {stale_cdi: 580.82.07}
