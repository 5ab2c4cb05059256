CREATE TABLE orders (id INTEGER PRIMARY KEY, customer TEXT, item TEXT, amount REAL);
INSERT INTO orders VALUES
  (101, 'old-mill', 'sacks', 42.00),
  (102, 'river-yard', 'tar', 96.50),
  (103, 'old-mill', 'belts', 130.00),
  (104, 'east-forge', 'coal', 275.25),
  (105, 'river-yard', 'oars', 58.00),
  (106, 'east-forge', 'tongs', 33.75),
  (107, 'old-mill', 'sieves', 21.50),
  (108, 'river-yard', 'pulleys', 77.00),
  (109, 'east-forge', 'bellows', 145.00),
  (110, 'old-mill', 'scales', 64.25);
