import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from plans import parse_plan, validate_plan
from plans.template import render

NAMES = st.sampled_from(["no", "null", "1.0", "01", "a: b", "#x", "[a]", "*a", "~", "1e3"]) | st.text(
    st.characters(exclude_categories=["Cc", "Cs"]), min_size=1, max_size=8
).map(lambda name: f"{name}!".strip())


@settings(max_examples=60)
@given(
    names=st.lists(NAMES, min_size=2, max_size=3, unique=True), pinned=st.booleans(), note=st.text(max_size=9)
)
def test_a_rendered_plan_parses_back_whatever_its_names(names, pinned, note):
    plan = validate_plan(
        {
            "experiment": names[0],
            "models": {name: {"release": name, "settings": {"top_p": 1e-7}} for name in names}
            if pinned
            else names,
            "task_scores": {names[1]: {"kind": "ordinal", "min": 1, "max": 5}},
            "precision": {},
            "family": {"baseline": names[1], "min_effect": 0.1},
        }
    )
    text = render(plan, [note])
    assert parse_plan(text.encode()).model_dump() == plan.model_dump()
    assert list(yaml.safe_load(text)["models"]) == names
