# An example for your own data. Copy it, edit it, and then:
#   fbhelpers inspect -f my-study.yaml     to see how the data is read
#   fbhelpers run -f my-study.yaml         to write the reports

dataset: visits.csv       # CSV, Excel, Parquet, Stata, SPSS, SAS or ARFF; or one per client: [north.csv, south.csv]
target: readmitted        # the column to predict
group: [sex]              # optional: the columns whose values make the groups
client: hospital          # optional: the column that says who holds each row

# schema: visits.yaml     # from `fbhelpers inspect --save`; chapter 7 writes a model only under one
# person: patient_id      # whose row it is; a person's rows then stay in one part
# split: part             # your own split: a column of train, validation and test
# recode: {age: [40, 65]} # bands; or new labels, as in {readmitted: {1: yes, 2: yes, 0: no}}
# drop: [notes]           # columns to leave out; identifiers and free text go by themselves
# positive: yes           # the class that recall and the gaps are about
# bounds: {age: [0, 110]} # public ranges to scale by, in place of statistics of the training rows
# types: {zip: category}  # number, boolean, date, time, category or verbatim
# missing: ["?", NA, -99] # what means a missing value
# dayfirst: true          # for dates such as 03/04/2024

epsilons: [none, 0.5, 1, 2, 10]
seeds: [0, 1, 2, 3, 4]
rounds: 100
# batch_size: 32          # clients with few rows take more steps in a round with smaller batches
