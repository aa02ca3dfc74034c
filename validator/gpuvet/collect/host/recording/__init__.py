"""A record of what the driver answered, so that a machine's verdict can be reproduced without the machine.

Calls are taken at the libraries' C interface. A probe that makes a new call needs no change here.
"""
