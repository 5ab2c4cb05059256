CREATE TABLE orders (id INTEGER PRIMARY KEY, customer TEXT, item TEXT, amount REAL);
INSERT INTO orders VALUES
  (1, 'north-depot', 'bolts', 120.50),
  (2, 'harbour-store', 'rope', 64.00),
  (3, 'north-depot', 'washers', 18.25),
  (4, 'hill-workshop', 'timber', 410.00),
  (5, 'city-outlet', 'paint', 88.75),
  (6, 'harbour-store', 'chain', 230.00),
  (7, 'hill-workshop', 'nails', 15.50),
  (8, 'city-outlet', 'brushes', 27.00),
  (9, 'north-depot', 'hinges', 54.25),
  (10, 'harbour-store', 'canvas', 175.00),
  (11, 'hill-workshop', 'glue', 12.75),
  (12, 'city-outlet', 'ladders', 320.00);
