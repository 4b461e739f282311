name: concrete
data:
  source: concrete.csv
  target: compressive_strength
