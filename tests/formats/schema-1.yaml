format: fbhelpers schema
version: 1
target: ill
classes: ['no', 'yes']
positive: 'yes'
group: [sex]
columns:
  age: {type: number, unit: years, bounds: [18, 100], description: At admission}
  weight: {type: number, unit: kg}
  sex: {type: category, levels: [F, M]}
  ward: {type: category, levels: [heart, lung]}
  seen: {type: date}
  ill: {type: category}
file:
  separator: ;
  rename: {Alter: age}
  decimal: ','
  dayfirst: true
  missing: {age: ['999']}
  units: {weight: lb}
  labels: {sex: {'1': M, '2': F}}
  recode: {weight: {times: 0.4536}}
