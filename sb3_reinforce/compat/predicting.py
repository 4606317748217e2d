"""``predict`` with masks, as sb3-contrib's tools call it."""

from sb3_reinforce.agents import Agent, make_agent
from sb3_reinforce.masks import MaskChecker
from sb3_reinforce.observations import MASK_KEY, Observations

NO_MASK_GIVEN = (
    "This model was trained with action masks, so it does not act without one. Pass predict(..., action_masks=...), or "
    "use MaskableEvalCallback and evaluate_policy from sb3_contrib.common.maskable, which call env.action_masks()."
)


def agent_and_masks(agent: Agent, uses_masks: bool, observation: Observations, given: object) -> tuple[Agent, object]:
    """A model that was trained with masks needs one. Any other obeys one that it is given."""
    if given is None and uses_masks:
        if not (isinstance(observation, dict) and MASK_KEY in observation):
            raise ValueError(NO_MASK_GIVEN)
        return agent, observation[MASK_KEY]
    if given is not None and not uses_masks:
        MaskChecker(agent.space)  # which refuses a space that takes no masks
        return make_agent(agent.policy, masked=True) if type(agent) is Agent else agent, given
    return agent, given
