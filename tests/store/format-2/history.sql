BEGIN TRANSACTION;
CREATE TABLE baselines (path TEXT PRIMARY KEY, record TEXT NOT NULL);
INSERT INTO "baselines" VALUES('b.json','{"path":"b.json","entries":{"c02":"fail","c16":"pass"},"known":{"c02":[{"rule":"a","cause":"violation"},{"rule":null,"cause":"silence"}]},"waived":["gate"]}');
CREATE TABLE evidence (run INTEGER PRIMARY KEY, check_id TEXT NOT NULL,
       red INTEGER NOT NULL, result BLOB NOT NULL);
INSERT INTO "evidence" VALUES(1,'c02',0,X'78014D8FDD6AC3300C855F25F87A0D4AD81F7D8E5EAD8CA0C64A6BEADAC1929741E9BBCF72B3ADE00B9DA363E9D3D5386BB68D19A1374F8DE1EC84AA8E89D41027BE1A3B2D9A3835BF4941C9ACD11999356A49D07975EED56398467131687C6F9EDB57F359F239584A83108BFE39A478A6A4730ED979ABD1EB6D5532B850F4849EA958F43D9779A4DC217B5F9CF184E15831032D3A63C4CCAAD7FE8C4997AC0AEBC21EFAB70D749BEE6507EF5B80F25A00F8A8A7E4840A3C5C94A3EB5B28335968AE17DCE113E178AA107B35CE212E0A59C582EEEBBF15A2A5BF8F36B9E981E542CC785CDBB71F2774754B');
INSERT INTO "evidence" VALUES(2,'c16',0,X'78014D8FD16EC2300C457FA5CAF3A8D28AB189EFE0093455267121222455ECAC48887F5F1CBA0D290FBED737F6F15D39ABB68D32DD46BD358AB263AC3A2614831DFB6AECA468E2D8FC2619389344272092A84506E7C57956AF6134EC6290F841ADDB8DFA2AF91C2CA6819158FE1C53BC609239C7ECBC95E8FDB1281E5C287A044F582CBC4D651E0A77C8DE17C79C219C2A66C0596618C8247AE94F9064C9A2A02EEC75FFB1D2DDAA7BDFE9CFADD6E5B55AEB7D3D252710E0E12A1C5DDFEA329318A77AC1133E21987385388871097116C82A6670DFFFAD102DFE7DB4C98D2F2C572482D3D27EFC003BAE755A');
INSERT INTO "evidence" VALUES(3,'c02',1,X'78014D8FD16EC2300C457FA5CAF3A8DC6A6313DFC1D3D05499C48588905489B34E42FC3B71280C290FBED737F6F14559A3368DD2D0ABB746A56C99AA0E91C460CBAE1A5B299A30368F2423E724D111AD93A82196AA38F7EA354C9A6DF012DFA9F776AD7E4A3E7B4371604A2C7FF6319C28CA9C7DB6CE48F4725D140FD6173DA24B542CFA9BCA3C126E9F9D2B8E3EA23F544C4FB3CCD09893E8A53F6194258BC2BAB087FE7305DDAAFBD8C2D706A0BC1600BEEB2939A2000F67E1E8FA16CACCC434D50BEEF091501F2BC44E8C930FB3405631A3FDFD6FF960E8F9D1443BBEB09C29253C2CEDEB0D04B47530');
INSERT INTO "evidence" VALUES(4,'c16',1,X'78014D8FD16EC2300C457FA5CAF3A8DC8AB189EFE0093455267121222455E2AC48887F5F1CBA0D290FBED737F6F15D59A3B68DD2DD46BD352A65CB54758824065B76D5D849D184B1F94D32724E121DD13A891A62A98AF3AC5EC3A4D9062FF1835AB71BF555F2D91B8A035362F9738CE14251E61CB37546A2F7C7A278B0BEE8115DA262D16D2AF348B87D76AE38FA8CFE54313DCD3243634EA297FE8451962C0AEBC21EFA8F1574ABEE7D079F5B80F25A00D8D7537244011EAEC2D1F52D94998969AA173CE123A13E57888318171F6681AC6246FBFDDFF2C1D0DF4713EDF8C272A594F0B4B41F3F18EE753F');
CREATE TABLE facts (number INTEGER PRIMARY KEY AUTOINCREMENT, kind TEXT NOT NULL,
       watcher TEXT NOT NULL, uptime REAL NOT NULL, at REAL NOT NULL, record TEXT NOT NULL);
INSERT INTO "facts" VALUES(1,'began','view',1000.0,1800001000.0,'{"checks":["c02","c16"],"fresh_for":{"c02":1500,"c16":20},"each_sweep":["c16"],"loops":true,"setup":"usual"}');
INSERT INTO "facts" VALUES(2,'baseline','view',1000.0,1800001000.0,'{"path":"b.json","entries":{"c02":"pass","c16":"pass"}}');
INSERT INTO "facts" VALUES(3,'run','view',1005.0,1800001005.0,'{"check":"c02","at":1800001005.0,"status":"pass","duration_ms":10,"detail":"detail of c02","id":1,"expected":"pass","under_test":"service","speaks_for_target":true,"after":2,"trips":{"tasks mesh.task.get":4.5}}');
INSERT INTO "facts" VALUES(4,'run','view',1005.0,1800001005.0,'{"check":"c16","at":1800001005.0,"status":"pass","duration_ms":10,"detail":"detail of c16","id":2,"expected":"pass","under_test":"broker","speaks_for_target":true,"after":3}');
INSERT INTO "facts" VALUES(5,'marker','',1005.0,1800001005.0,'{"at":1800001005.0,"text":"deploy","id":1,"after_run":2}');
INSERT INTO "facts" VALUES(6,'brokers','view',1005.0,1800001005.0,'{"down":["b"],"roll":"b draining"}');
INSERT INTO "facts" VALUES(7,'brokers','view',1005.0,1800001005.0,'{}');
INSERT INTO "facts" VALUES(8,'started-over','view',1005.0,1800001005.0,'{}');
INSERT INTO "facts" VALUES(9,'looked-away','view',1005.0,1800001005.0,'{}');
INSERT INTO "facts" VALUES(10,'concern','view',1005.0,1800001005.0,'{"topic":"clock","reason":null,"own":true}');
INSERT INTO "facts" VALUES(11,'run','view',1010.0,1800001010.0,'{"check":"c02","at":1800001010.0,"status":"fail","duration_ms":10,"detail":"detail of c02","cause":"violation","id":3,"failures":[{"rule":"a","cause":"violation"}],"expected":"pass","under_test":"service","speaks_for_target":true,"after":10}');
INSERT INTO "facts" VALUES(12,'run','view',1010.0,1800001010.0,'{"check":"c16","at":1800001010.0,"status":"fail","duration_ms":10,"detail":"detail of c16","cause":"forbidden","id":4,"failures":[{"rule":"gate","cause":"forbidden"}],"expected":"pass","under_test":"broker","speaks_for_target":true,"after":11}');
INSERT INTO "facts" VALUES(13,'marker','view',1010.0,1800001010.0,'{"at":1798219207.9718006,"text":"baseline: c02 pass \u2192 fail, gate waived","automatic":true,"id":2,"after_run":4,"restarts":false}');
INSERT INTO "facts" VALUES(14,'baseline','view',1010.0,1800001010.0,'{"path":"b.json","entries":{"c02":"fail","c16":"pass"},"known":{"c02":[{"rule":"a","cause":"violation"},{"rule":null,"cause":"silence"}]},"waived":["gate"]}');
INSERT INTO "facts" VALUES(15,'ended','view',1010.0,1800001010.0,'{}');
CREATE TABLE firsts (check_id TEXT NOT NULL, failure TEXT NOT NULL, run INTEGER NOT NULL,
       PRIMARY KEY (check_id, failure));
INSERT INTO "firsts" VALUES('c02','{"rule":"a","cause":"violation"}',3);
INSERT INTO "firsts" VALUES('c16','{"rule":"gate","cause":"forbidden"}',4);
CREATE TABLE latest (check_id TEXT PRIMARY KEY, good INTEGER, regressed INTEGER NOT NULL);
INSERT INTO "latest" VALUES('c02',1,1);
INSERT INTO "latest" VALUES('c16',2,1);
CREATE TABLE markers (id INTEGER PRIMARY KEY AUTOINCREMENT, at REAL NOT NULL,
       text TEXT NOT NULL, automatic INTEGER NOT NULL, key TEXT UNIQUE, latencies TEXT NOT NULL, record TEXT NOT NULL DEFAULT '{}');
INSERT INTO "markers" VALUES(1,1800001005.0,'deploy',0,NULL,'{"c02":10.0,"c16":10.0}','{"at":1800001005.0,"text":"deploy","after_run":2}');
INSERT INTO "markers" VALUES(2,1.79821920797180056575e+09,'baseline: c02 pass → fail, gate waived',1,NULL,'{}','{"at":1798219207.9718006,"text":"baseline: c02 pass \u2192 fail, gate waived","automatic":true,"after_run":4,"restarts":false}');
CREATE TABLE regressions (bad INTEGER PRIMARY KEY, good INTEGER NOT NULL,
       check_id TEXT NOT NULL);
INSERT INTO "regressions" VALUES(3,1,'c02');
INSERT INTO "regressions" VALUES(4,2,'c16');
CREATE TABLE runs (id INTEGER PRIMARY KEY AUTOINCREMENT, check_id TEXT NOT NULL,
       red INTEGER NOT NULL, at REAL NOT NULL, record TEXT NOT NULL);
INSERT INTO "runs" VALUES(1,'c02',0,1800001005.0,'{"check":"c02","at":1800001005.0,"status":"pass","duration_ms":10,"detail":"detail of c02","expected":"pass","under_test":"service","speaks_for_target":true}');
INSERT INTO "runs" VALUES(2,'c16',0,1800001005.0,'{"check":"c16","at":1800001005.0,"status":"pass","duration_ms":10,"detail":"detail of c16","expected":"pass","under_test":"broker","speaks_for_target":true}');
INSERT INTO "runs" VALUES(3,'c02',1,1800001010.0,'{"check":"c02","at":1800001010.0,"status":"fail","duration_ms":10,"detail":"detail of c02","cause":"violation","failures":[{"rule":"a","cause":"violation"}],"expected":"pass","under_test":"service","speaks_for_target":true}');
INSERT INTO "runs" VALUES(4,'c16',1,1800001010.0,'{"check":"c16","at":1800001010.0,"status":"fail","duration_ms":10,"detail":"detail of c16","cause":"forbidden","failures":[{"rule":"gate","cause":"forbidden"}],"expected":"pass","under_test":"broker","speaks_for_target":true}');
CREATE INDEX runs_by_colour ON runs (check_id, red, id);
CREATE INDEX evidence_by_colour ON evidence (check_id, red, run);
CREATE INDEX regressions_by_check ON regressions (check_id, bad);
CREATE INDEX runs_for_tallies ON runs (check_id, id, at, red);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('facts',15);
INSERT INTO "sqlite_sequence" VALUES('runs',4);
INSERT INTO "sqlite_sequence" VALUES('markers',2);
COMMIT;
PRAGMA user_version = 2;
