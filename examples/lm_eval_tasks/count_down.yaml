task: count_down
custom_dataset: !function documents.count_down
output_type: generate_until
test_split: test
fewshot_split: train
doc_to_text: "{{numbers}},"
doc_to_target: answer
generation_kwargs: {until: ["\n", ","], max_gen_toks: 4, do_sample: false}
filter_list:
  - name: number
    filter:
      - {function: regex, regex_pattern: "(\\d+)"}
      - {function: take_first}
metric_list:
  - {metric: exact_match, aggregation: mean, higher_is_better: true}
