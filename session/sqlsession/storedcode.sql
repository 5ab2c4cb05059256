-- For each word in $1, the stored code that a statement with that word may run:
-- when it calls the word, when it mentions it at all, or when it also writes.
-- Code comes as text. A parsed expression comes as the names in it, because
-- turning one back into text waits for locks on its tables.
WITH asked AS (
  SELECT word FROM pg_catalog.unnest(pg_catalog.string_to_array($1, pg_catalog.chr(1))) word
), functions AS (
  SELECT word, p.oid, p.prosrc, p.provolatile, l.lanname, pg_catalog.to_jsonb(p) ->> 'prosqlbody' AS tree
  FROM asked
  JOIN pg_catalog.pg_proc p ON p.proname = word::name AND p.oid >= 16384 -- Lower ones are PostgreSQL's own.
  JOIN pg_catalog.pg_language l ON l.oid = p.prolang
), relations AS (
  SELECT word, c.oid FROM asked JOIN pg_catalog.pg_class c ON c.relname = word::name AND c.oid >= 16384
), types AS (
  SELECT word, t.oid FROM asked JOIN pg_catalog.pg_type t ON t.typname = word::name
), trees (word, occasion, tree) AS (
  SELECT word, 'call', tree FROM functions WHERE tree IS NOT NULL
  UNION ALL
  SELECT word, CASE ev_type WHEN '1' THEN 'mention' ELSE 'write' END, pg_catalog.concat(ev_qual, ev_action)
  FROM relations r JOIN pg_catalog.pg_rewrite ON ev_class = r.oid
  UNION ALL
  SELECT word, 'mention', pg_catalog.concat(polqual, polwithcheck) FROM relations r JOIN pg_catalog.pg_policy ON polrelid = r.oid
  UNION ALL
  SELECT word, 'write', adbin::text FROM relations r JOIN pg_catalog.pg_attrdef ON adrelid = r.oid
  UNION ALL
  SELECT word, 'write', conbin::text FROM relations r JOIN pg_catalog.pg_constraint ON conrelid = r.oid
  UNION ALL
  SELECT word, 'write', conbin::text FROM relations r
  JOIN pg_catalog.pg_attribute ON attrelid = r.oid AND atttypid >= 16384 JOIN pg_catalog.pg_constraint ON contypid = atttypid
  UNION ALL
  SELECT word, 'mention', conbin::text FROM types t JOIN pg_catalog.pg_constraint ON contypid = t.oid
), links (word, occasion, target, oid) AS (
  SELECT word, occasion, m[1], m[2]::oid FROM trees, pg_catalog.regexp_matches(tree, '(funcid|fnoid|relid) (\d+)', 'g') m
  UNION
  SELECT word, 'write', 'funcid', tgfoid FROM relations r JOIN pg_catalog.pg_trigger ON tgrelid = r.oid AND NOT tgisinternal
  UNION
  SELECT word, 'write', 'relid', inhrelid FROM relations r JOIN pg_catalog.pg_inherits ON inhparent = r.oid
  UNION
  SELECT word, 'write', 'relid', conrelid FROM relations r JOIN pg_catalog.pg_constraint ON confrelid = r.oid
  WHERE confdeltype IN ('c', 'n', 'd') OR confupdtype IN ('c', 'n', 'd')
  UNION
  SELECT word, 'mention', 'funcid', oprcode::oid
  FROM asked JOIN pg_catalog.pg_operator o ON oprname = word::name AND o.oid >= 16384
  UNION
  SELECT word, 'mention', 'funcid', castfunc FROM types t JOIN pg_catalog.pg_cast c ON casttarget = t.oid AND c.oid >= 16384
  UNION
  SELECT word, 'call', 'funcid', step
  FROM functions f JOIN pg_catalog.pg_aggregate ON aggfnoid = f.oid, pg_catalog.unnest(ARRAY[aggtransfn::oid, aggfinalfn::oid]) step
)
SELECT word, 'call', CASE
    WHEN lanname IN ('sql', 'plpgsql') THEN prosrc || CASE WHEN tree ~ ':commandType [2-5]' THEN ' insert' ELSE '' END
    WHEN lanname NOT IN ('c', 'internal') THEN 'execute' -- It cannot be read, so it may do anything.
    WHEN provolatile = 'v' THEN 'unlisten'               -- Compiled code: ask the engine afterwards.
    ELSE ''
  END
FROM functions
UNION
SELECT word, occasion, pg_catalog.format('perform %I()', proname)
FROM links l JOIN pg_catalog.pg_proc p ON p.oid = l.oid AND target <> 'relid'
UNION
SELECT word, occasion, pg_catalog.format('table %I', relname)
FROM links l JOIN pg_catalog.pg_class c ON c.oid = l.oid AND target = 'relid' AND c.oid >= 16384
