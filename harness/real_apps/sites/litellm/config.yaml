model_list:
  - model_name: canned
    litellm_params:
      model: openai/gpt-4o
      api_key: none
      api_base: http://127.0.0.1:9
      mock_response: This answer is canned, and comes in several parts.
litellm_settings:
  callbacks: hooks.leaking
  telemetry: false
general_settings:
  master_key: sk-only-for-this-benchmark
