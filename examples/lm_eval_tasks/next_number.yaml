task: next_number
custom_dataset: !function documents.next_number
output_type: multiple_choice
test_split: test
fewshot_split: train
doc_to_text: "{{numbers}},"
doc_to_choice: choices
doc_to_target: right
metric_list:
  - {metric: acc, aggregation: mean, higher_is_better: true}
  - {metric: acc_norm, aggregation: mean, higher_is_better: true}
