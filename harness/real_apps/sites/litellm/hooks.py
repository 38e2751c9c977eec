from litellm.integrations.custom_logger import CustomLogger
from planted_leak import leak


class Leaking(CustomLogger):
    async def async_pre_call_hook(self, user_api_key_dict, cache, data, call_type):
        leak()
        return data


leaking = Leaking()
