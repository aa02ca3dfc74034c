base: gh200
description: An idle GH200 whose memory holds the file cache
gpus: {cached_mib: 61000}
