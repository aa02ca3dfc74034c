from gpuvet_operator.nodes.last_failure import tail


def test_a_secret_that_starts_before_the_logs_tail_is_removed_from_it():
    key = [
        "-----BEGIN " + "PRIVATE KEY-----",
        *["MIIEvQIBADANBgkqhkiG9w0BAQEFAASC"] * 50,
        "-----END PRIVATE KEY-----",
    ]
    kept = tail("\n".join((*key, "CUDA error")))
    assert ("MIIE" in kept, kept.endswith("CUDA error")) == (False, True)
