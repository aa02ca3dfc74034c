from gpuvet_operator.controller.event_limits import EventLimits


def event(message="m", node="a", kind="Warning"):
    return {"involvedObject": {"name": node, "uid": node}, "type": kind, "reason": "R", "message": message}


def test_25_at_once_and_then_one_in_five_minutes_for_each_object_and_type():
    now = [0]
    limits = EventLimits(lambda: now[0])
    admitted = [limits.admit(event()) for _ in range(30)]
    assert [each and each[0]["count"] for each in admitted] == [*range(1, 26), *[None] * 5]
    assert limits.admit(event(node="b"))
    assert limits.admit(event(kind="Normal"))
    now[0] = 301
    (again, series), dropped = limits.admit(event()), limits.admit(event())
    assert (again["count"], series is admitted[0][1], dropped) == (31, True, None)


def test_similar_events_are_combined_from_the_tenth_until_ten_minutes_are_quiet():
    now = [0]
    limits = EventLimits(lambda: now[0])
    sent = [limits.admit(event(str(n)))[0] for n in range(11)]
    combined = "(combined from similar events): "
    assert [(e["message"], e["count"]) for e in sent[8:]] == [
        ("8", 1),
        (combined + "9", 1),
        (combined + "10", 2),
    ]
    now[0] = 600
    assert limits.admit(event("11"))[0]["message"] == "11"
