BEGIN TRANSACTION;
CREATE TABLE accounts (
	run_id TEXT NOT NULL, 
	rollouts BIGINT NOT NULL, 
	spent BIGINT NOT NULL, 
	reserved BIGINT NOT NULL, 
	dearest BIGINT NOT NULL, 
	caps TEXT NOT NULL, 
	roles TEXT NOT NULL, 
	PRIMARY KEY (run_id)
);
INSERT INTO "accounts" VALUES('40e3c5b64509a72975a3297182ceec79',30,0,0,0,'{"rollouts":60,"usd":null,"model_calls":null,"judge_calls":null,"held_rollouts":0,"held_usd":0.0,"held_judge_calls":0,"usd_per_rollout":0.0}','{}');
CREATE TABLE attempts (
	id TEXT NOT NULL, 
	rollout_seq BIGINT NOT NULL, 
	number INTEGER NOT NULL, 
	status TEXT NOT NULL, 
	worker_id TEXT NOT NULL, 
	claim_id TEXT, 
	claim_digest TEXT, 
	started_at DOUBLE NOT NULL, 
	expires_at DOUBLE NOT NULL, 
	ended_at DOUBLE, 
	isolate BOOLEAN NOT NULL, 
	reserved BIGINT NOT NULL, 
	span_count INTEGER NOT NULL, 
	span_bytes BIGINT NOT NULL, 
	report_digest TEXT, 
	outage TEXT, 
	error TEXT, 
	PRIMARY KEY (id)
);
INSERT INTO "attempts" VALUES('01a2abe12a316fc6872f4389b275dcfe',1,1,'succeeded','82c8713f111142429e98171abf44007c','58d1caddaf9b48a0892108c639cacd49','5dc490997a817eb69adebd0ae03cda61',1.79817999006591272351e+09,1.79818002006591272359e+09,1.79817999021026563638e+09,0,0,1,199,'4eb42bd4ed86d870454e80446a27c126',NULL,NULL);
INSERT INTO "attempts" VALUES('01a2abe12a31a6a2807c1f9d2e658fde',2,1,'succeeded','82c8713f111142429e98171abf44007c','58d1caddaf9b48a0892108c639cacd49','5dc490997a817eb69adebd0ae03cda61',1.79817999006591272351e+09,1.79818002006591272359e+09,1.79817999014752650261e+09,0,0,1,199,'5530c59d599b3272de68b6d2dfbe9ddf',NULL,NULL);
INSERT INTO "attempts" VALUES('01a2abe12a31e64afece41e17a0d47fa',3,1,'succeeded','82c8713f111142429e98171abf44007c','58d1caddaf9b48a0892108c639cacd49','5dc490997a817eb69adebd0ae03cda61',1.79817999006591272351e+09,1.79818002006591272359e+09,1.79817999021026563638e+09,0,0,1,198,'633690cebbca6a4b570b99ce0a689579',NULL,NULL);
INSERT INTO "attempts" VALUES('01a2abe12b2f22fc776b73d2f6d9222c',4,1,'succeeded','82c8713f111142429e98171abf44007c','9647036362b84b2b930618f82cc5b0a5','5dc490997a817eb69adebd0ae03cda61',1.79817999031971645354e+09,1.79818002031971645353e+09,1.79817999035296320915e+09,0,0,1,199,'d18bc4a8c2b65f9c88778679862e02bd',NULL,NULL);
INSERT INTO "attempts" VALUES('01a2abe12b2f2b27b518f519e65b00b7',5,1,'succeeded','82c8713f111142429e98171abf44007c','9647036362b84b2b930618f82cc5b0a5','5dc490997a817eb69adebd0ae03cda61',1.79817999031971645354e+09,1.79818002031971645353e+09,1.79817999035296320915e+09,0,0,1,197,'82695a973171af1b0938e19bf111b38f',NULL,NULL);
INSERT INTO "attempts" VALUES('01a2abe12b2f93c9fed4958c34c22e82',6,1,'succeeded','82c8713f111142429e98171abf44007c','9647036362b84b2b930618f82cc5b0a5','5dc490997a817eb69adebd0ae03cda61',1.79817999031971645354e+09,1.79818002031971645353e+09,1.79817999035296320915e+09,0,0,1,199,'6275135068a5b9c1e76cd25689998fa7',NULL,NULL);
INSERT INTO "attempts" VALUES('01a2abe12bc67976ea8c9b5bc5096a94',7,1,'succeeded','82c8713f111142429e98171abf44007c','03944cd2d6d04bc5b1eddf8558a552f9','5dc490997a817eb69adebd0ae03cda61',1.79817999047095203402e+09,1.79818002047095203401e+09,1.79817999051425480845e+09,0,0,1,198,'0265abb2c32bd78934bdf0b127106a72',NULL,NULL);
INSERT INTO "attempts" VALUES('01a2abe12bc6ce68266d746e9e1b207f',8,1,'succeeded','82c8713f111142429e98171abf44007c','03944cd2d6d04bc5b1eddf8558a552f9','5dc490997a817eb69adebd0ae03cda61',1.79817999047095203402e+09,1.79818002047095203401e+09,1.79817999051425480845e+09,0,0,1,199,'b01f59c4e934e114f31ad35f50139229',NULL,NULL);
INSERT INTO "attempts" VALUES('01a2abe12bc69313aee71c2c1d8034c6',9,1,'succeeded','82c8713f111142429e98171abf44007c','03944cd2d6d04bc5b1eddf8558a552f9','5dc490997a817eb69adebd0ae03cda61',1.79817999047095203402e+09,1.79818002047095203401e+09,1.79817999051425480845e+09,0,0,1,199,'d9c9845ee6c22edff663b41bfe2fd4e5',NULL,NULL);
INSERT INTO "attempts" VALUES('01a2abe12c2523297ae3668fd602474b',10,1,'succeeded','82c8713f111142429e98171abf44007c','c3ee30dfc4984317909a3d0ba5b466d4','5dc490997a817eb69adebd0ae03cda61',1.79817999056561112405e+09,1.79818002056561112404e+09,1.79817999059809947013e+09,0,0,1,199,'b0ccf894f71a2dc4b0f4180a708fc269',NULL,NULL);
INSERT INTO "attempts" VALUES('01a2abe12c252dfdf8f9156d9066fd82',11,1,'succeeded','82c8713f111142429e98171abf44007c','c3ee30dfc4984317909a3d0ba5b466d4','5dc490997a817eb69adebd0ae03cda61',1.79817999056561112405e+09,1.79818002056561112404e+09,1.79817999059809947013e+09,0,0,1,199,'8e37e74a05ee6b7112b3d2ca5ee8d023',NULL,NULL);
INSERT INTO "attempts" VALUES('01a2abe12c25034b14b70cea6438b430',12,1,'succeeded','82c8713f111142429e98171abf44007c','c3ee30dfc4984317909a3d0ba5b466d4','5dc490997a817eb69adebd0ae03cda61',1.79817999056561112405e+09,1.79818002056561112404e+09,1.79817999059809947013e+09,0,0,1,199,'fe54fc593f7ed9d46f0e254d2a361d2a',NULL,NULL);
INSERT INTO "attempts" VALUES('01a2abe12cbb53e24acec5d43e1e8fa3',13,1,'succeeded','82c8713f111142429e98171abf44007c','8ec75442c0d4496c82a358e64fd9cb4c','5dc490997a817eb69adebd0ae03cda61',1.79817999071508264545e+09,1.7981800207150826454e+09,1.79817999075614190105e+09,0,0,1,198,'35dd40e0cc14d373e3ad08fab515d8b5',NULL,NULL);
INSERT INTO "attempts" VALUES('01a2abe12cbb503ccda650644da01c33',14,1,'succeeded','82c8713f111142429e98171abf44007c','8ec75442c0d4496c82a358e64fd9cb4c','5dc490997a817eb69adebd0ae03cda61',1.79817999071508264545e+09,1.7981800207150826454e+09,1.79817999075614190105e+09,0,0,1,199,'dd7472395d6b4185adf5b8a60afa2b31',NULL,NULL);
INSERT INTO "attempts" VALUES('01a2abe12cbb44e7e87a9ab9cab44d90',15,1,'succeeded','82c8713f111142429e98171abf44007c','8ec75442c0d4496c82a358e64fd9cb4c','5dc490997a817eb69adebd0ae03cda61',1.79817999071508264545e+09,1.7981800207150826454e+09,1.79817999075614190105e+09,0,0,1,198,'8d89b58e610fff0027eebc4d4791bf8b',NULL,NULL);
INSERT INTO "attempts" VALUES('01a2abe12ea19ce72ad96fd9ef130e5a',16,1,'succeeded','82c8713f111142429e98171abf44007c','e51c0d8d4d3d4ecb880f8c167df7a5d1','5dc490997a817eb69adebd0ae03cda61',1.7981799912018015385e+09,1.79818002120180153845e+09,1.79817999124348402019e+09,0,0,1,199,'ee487ce56c84165e1b8a37c64cb0a0a4',NULL,NULL);
INSERT INTO "attempts" VALUES('01a2abe12ea15aeb7ad0ed6f63bf1d15',17,1,'succeeded','82c8713f111142429e98171abf44007c','e51c0d8d4d3d4ecb880f8c167df7a5d1','5dc490997a817eb69adebd0ae03cda61',1.7981799912018015385e+09,1.79818002120180153845e+09,1.79817999124348402019e+09,0,0,1,198,'2e150a08852a33634109d6e94b51b731',NULL,NULL);
INSERT INTO "attempts" VALUES('01a2abe12ea149b1d303cadceab08899',18,1,'succeeded','82c8713f111142429e98171abf44007c','e51c0d8d4d3d4ecb880f8c167df7a5d1','5dc490997a817eb69adebd0ae03cda61',1.7981799912018015385e+09,1.79818002120180153845e+09,1.79817999124348402019e+09,0,0,1,198,'dda30f07b22f54f7707f9166b35aa37c',NULL,NULL);
INSERT INTO "attempts" VALUES('01a2abe12f6d8cb09af551ed053da525',19,1,'succeeded','82c8713f111142429e98171abf44007c','51a6731336cc47c982c78251965f5fdd','5dc490997a817eb69adebd0ae03cda61',1.79817999140562438968e+09,1.79818002140562438959e+09,1.79817999143380212782e+09,0,0,1,199,'00206e6b78ca72a9368160540a0da531',NULL,NULL);
INSERT INTO "attempts" VALUES('01a2abe12f6dfe845f78ab2564adc64a',20,1,'succeeded','82c8713f111142429e98171abf44007c','51a6731336cc47c982c78251965f5fdd','5dc490997a817eb69adebd0ae03cda61',1.79817999140562438968e+09,1.79818002140562438959e+09,1.79817999143380212782e+09,0,0,1,198,'51b797650f6eb45db369359da3a8cb3e',NULL,NULL);
INSERT INTO "attempts" VALUES('01a2abe12f6d90f28b844950deff1557',21,1,'succeeded','82c8713f111142429e98171abf44007c','51a6731336cc47c982c78251965f5fdd','5dc490997a817eb69adebd0ae03cda61',1.79817999140562438968e+09,1.79818002140562438959e+09,1.79817999143380212782e+09,0,0,1,199,'637368b960d03870f545161b69b3a972',NULL,NULL);
INSERT INTO "attempts" VALUES('01a2abe12f6d90fd24775bcb2060ad41',22,1,'succeeded','82c8713f111142429e98171abf44007c','51a6731336cc47c982c78251965f5fdd','5dc490997a817eb69adebd0ae03cda61',1.79817999140562438968e+09,1.79818002140562438959e+09,1.79817999143380212782e+09,0,0,1,199,'2540a7fae093ade3f62b5f7fb8e3ddd6',NULL,NULL);
INSERT INTO "attempts" VALUES('01a2abe12f6d771275ac2dd7980e24fa',23,1,'succeeded','82c8713f111142429e98171abf44007c','51a6731336cc47c982c78251965f5fdd','5dc490997a817eb69adebd0ae03cda61',1.79817999140562438968e+09,1.79818002140562438959e+09,1.79817999143380212782e+09,0,0,1,198,'c7ebb2c13a61ffdf962df731eb3dbb37',NULL,NULL);
INSERT INTO "attempts" VALUES('01a2abe12f6d60052ed016c123d7424e',24,1,'succeeded','82c8713f111142429e98171abf44007c','51a6731336cc47c982c78251965f5fdd','5dc490997a817eb69adebd0ae03cda61',1.79817999140562438968e+09,1.79818002140562438959e+09,1.79817999143380212782e+09,0,0,1,198,'c3616a79e9aaca37b0cb4deaba1cfcdb',NULL,NULL);
INSERT INTO "attempts" VALUES('01a2abe12f6df053bd3f5f2c375c57e8',25,1,'succeeded','82c8713f111142429e98171abf44007c','51a6731336cc47c982c78251965f5fdd','5dc490997a817eb69adebd0ae03cda61',1.79817999140562438968e+09,1.79818002140562438959e+09,1.79817999143380212782e+09,0,0,1,197,'83daf04367e90a0eb76c75872925b976',NULL,NULL);
INSERT INTO "attempts" VALUES('01a2abe12f6d1752008f0083cf3ffb84',26,1,'succeeded','82c8713f111142429e98171abf44007c','51a6731336cc47c982c78251965f5fdd','5dc490997a817eb69adebd0ae03cda61',1.79817999140562438968e+09,1.79818002140562438959e+09,1.79817999143380212782e+09,0,0,1,199,'3a908db0d63641399313ac35386bfd14',NULL,NULL);
INSERT INTO "attempts" VALUES('01a2abe12f6d8ddae008272ebb58cfa6',27,1,'succeeded','82c8713f111142429e98171abf44007c','51a6731336cc47c982c78251965f5fdd','5dc490997a817eb69adebd0ae03cda61',1.79817999140562438968e+09,1.79818002140562438959e+09,1.79817999143380212782e+09,0,0,1,198,'b1f91f74fcd0962b6fee766c0d3a5711',NULL,NULL);
INSERT INTO "attempts" VALUES('01a2abe12f6dedd53c89d51d3918fb40',28,1,'succeeded','82c8713f111142429e98171abf44007c','51a6731336cc47c982c78251965f5fdd','5dc490997a817eb69adebd0ae03cda61',1.79817999140562438968e+09,1.79818002140562438959e+09,1.79817999143380212782e+09,0,0,1,197,'dd91078444fe0f60d5a05940b66ca625',NULL,NULL);
INSERT INTO "attempts" VALUES('01a2abe12f6db3edf30b36961aee1453',29,1,'succeeded','82c8713f111142429e98171abf44007c','51a6731336cc47c982c78251965f5fdd','5dc490997a817eb69adebd0ae03cda61',1.79817999140562438968e+09,1.79818002140562438959e+09,1.79817999143380212782e+09,0,0,1,197,'70cf5cdf5b7d6c31f5e7c3b985992ccf',NULL,NULL);
INSERT INTO "attempts" VALUES('01a2abe12f6d3241c711b8fb0998a2cf',30,1,'succeeded','82c8713f111142429e98171abf44007c','51a6731336cc47c982c78251965f5fdd','5dc490997a817eb69adebd0ae03cda61',1.79817999140562438968e+09,1.79818002140562438959e+09,1.79817999146131062503e+09,0,0,1,199,'c111f6a331e2cb4fc8616ff8db4e69b5',NULL,NULL);
CREATE TABLE charges (
	id TEXT NOT NULL, 
	run_id TEXT NOT NULL, 
	fence INTEGER, 
	status TEXT NOT NULL, 
	role TEXT NOT NULL, 
	model TEXT NOT NULL, 
	reserved BIGINT, 
	expires_at DOUBLE NOT NULL, 
	settlement TEXT, 
	PRIMARY KEY (id)
);
CREATE TABLE events (
	seq INTEGER NOT NULL, 
	run_id TEXT NOT NULL, 
	"key" TEXT NOT NULL, 
	kind TEXT NOT NULL, 
	created_at DOUBLE NOT NULL, 
	data TEXT NOT NULL, 
	PRIMARY KEY (seq)
);
INSERT INTO "events" VALUES(1,'40e3c5b64509a72975a3297182ceec79','batch/1.0','batch',1.79817999026009774209e+09,'{"resources_id":"394006055690cce501188fcd5128e5c4","split":"val","tags":{"phase":"seed","candidate":0},"tasks":3,"scored":3,"paid":3,"mean":0.0,"seconds":0.2719,"rollouts_used":3}');
INSERT INTO "events" VALUES(2,'40e3c5b64509a72975a3297182ceec79','candidate/0','candidate',1.79817999026009774209e+09,'{"number":0,"resources_id":"394006055690cce501188fcd5128e5c4","parents":[],"origin":"seed","changed":[],"status":"kept","reason":null,"flags":[],"train_before":null,"train_after":null,"val":0.0,"val_scores":{"13":0.0,"8":0.0,"3":0.0},"best":true,"reflection":null,"rollouts_used":3}');
INSERT INTO "events" VALUES(3,'40e3c5b64509a72975a3297182ceec79','choice/allowance/1','choice',1.79817999026009774209e+09,'{"value":9}');
INSERT INTO "events" VALUES(4,'40e3c5b64509a72975a3297182ceec79','plan/1','plan',1.79817999027784156803e+09,'{"number":1,"action":"reflect","parents":[0],"names":["notes"],"minibatch":0,"ancestor":null,"resources_id":null,"pool_size":0,"follows_leader":true}');
INSERT INTO "events" VALUES(5,'40e3c5b64509a72975a3297182ceec79','batch/1.1','batch',1.79817999043670320507e+09,'{"resources_id":"394006055690cce501188fcd5128e5c4","split":"train","tags":{"phase":"parent","proposal":1,"candidate":0},"tasks":3,"scored":3,"paid":3,"mean":0.0,"seconds":0.1051,"rollouts_used":6}');
INSERT INTO "events" VALUES(6,'40e3c5b64509a72975a3297182ceec79','proposed/1','proposed',1.79817999043670320507e+09,'{"resources_id":"e73840fedc9ca2780efd2e6ebf8be9f6","flags":[]}');
INSERT INTO "events" VALUES(7,'40e3c5b64509a72975a3297182ceec79','batch/1.2','batch',1.79817999063436794286e+09,'{"resources_id":"e73840fedc9ca2780efd2e6ebf8be9f6","split":"train","tags":{"phase":"child","proposal":1,"candidate":1},"tasks":3,"scored":3,"paid":3,"mean":1.0,"seconds":0.0995,"rollouts_used":9}');
INSERT INTO "events" VALUES(8,'40e3c5b64509a72975a3297182ceec79','batch/1.3','batch',1.79817999063436794286e+09,'{"resources_id":"e73840fedc9ca2780efd2e6ebf8be9f6","split":"val","tags":{"phase":"val","proposal":1,"candidate":1},"tasks":3,"scored":3,"paid":3,"mean":1.0,"seconds":0.0744,"rollouts_used":12}');
INSERT INTO "events" VALUES(9,'40e3c5b64509a72975a3297182ceec79','candidate/1','candidate',1.79817999063436794286e+09,'{"number":1,"resources_id":"e73840fedc9ca2780efd2e6ebf8be9f6","parents":[0],"origin":"proposal","changed":["notes"],"status":"kept","reason":null,"flags":[],"train_before":0.0,"train_after":1.0,"val":1.0,"val_scores":{"13":1.0,"8":1.0,"3":1.0},"best":true,"reflection":null,"rollouts_used":12}');
INSERT INTO "events" VALUES(10,'40e3c5b64509a72975a3297182ceec79','choice/allowance/2','choice',1.79817999063436794286e+09,'{"value":9}');
INSERT INTO "events" VALUES(11,'40e3c5b64509a72975a3297182ceec79','plan/2','plan',1.79817999067420697216e+09,'{"number":2,"action":"reflect","parents":[1],"names":["notes"],"minibatch":1,"ancestor":null,"resources_id":null,"pool_size":0,"follows_leader":true}');
INSERT INTO "events" VALUES(12,'40e3c5b64509a72975a3297182ceec79','batch/1.4','batch',1.79817999080197429657e+09,'{"resources_id":"e73840fedc9ca2780efd2e6ebf8be9f6","split":"train","tags":{"phase":"parent","proposal":2,"candidate":1},"tasks":3,"scored":3,"paid":3,"mean":1.0,"seconds":0.1001,"rollouts_used":15}');
INSERT INTO "events" VALUES(13,'40e3c5b64509a72975a3297182ceec79','skip/2','skip',1.79817999080197429657e+09,'{"number":2}');
INSERT INTO "events" VALUES(14,'40e3c5b64509a72975a3297182ceec79','choice/allowance/3','choice',1.79817999080197429657e+09,'{"value":9}');
INSERT INTO "events" VALUES(15,'40e3c5b64509a72975a3297182ceec79','plan/3','plan',1.79817999082403445244e+09,'{"number":3,"action":"reflect","parents":[1],"names":["notes"],"minibatch":2,"ancestor":null,"resources_id":null,"pool_size":0,"follows_leader":true}');
INSERT INTO "events" VALUES(16,'40e3c5b64509a72975a3297182ceec79','skip/3','skip',1.79817999089868569371e+09,'{"number":3}');
INSERT INTO "events" VALUES(17,'40e3c5b64509a72975a3297182ceec79','choice/allowance/4','choice',1.79817999089868569371e+09,'{"value":9}');
INSERT INTO "events" VALUES(18,'40e3c5b64509a72975a3297182ceec79','plan/4','plan',1.79817999091396641731e+09,'{"number":4,"action":"reflect","parents":[1],"names":["notes"],"minibatch":3,"ancestor":null,"resources_id":null,"pool_size":0,"follows_leader":true}');
INSERT INTO "events" VALUES(19,'40e3c5b64509a72975a3297182ceec79','skip/4','skip',1.79817999097178459174e+09,'{"number":4}');
INSERT INTO "events" VALUES(20,'40e3c5b64509a72975a3297182ceec79','choice/allowance/5','choice',1.79817999097178459174e+09,'{"value":9}');
INSERT INTO "events" VALUES(21,'40e3c5b64509a72975a3297182ceec79','plan/5','plan',1.79817999099585080144e+09,'{"number":5,"action":"reflect","parents":[1],"names":["notes"],"minibatch":4,"ancestor":null,"resources_id":null,"pool_size":0,"follows_leader":true}');
INSERT INTO "events" VALUES(22,'40e3c5b64509a72975a3297182ceec79','skip/5','skip',1.79817999107502698901e+09,'{"number":5}');
INSERT INTO "events" VALUES(23,'40e3c5b64509a72975a3297182ceec79','choice/allowance/6','choice',1.79817999107502698901e+09,'{"value":9}');
INSERT INTO "events" VALUES(24,'40e3c5b64509a72975a3297182ceec79','plan/6','plan',1.79817999110212945945e+09,'{"number":6,"action":"reflect","parents":[1],"names":["notes"],"minibatch":5,"ancestor":null,"resources_id":null,"pool_size":0,"follows_leader":true}');
INSERT INTO "events" VALUES(25,'40e3c5b64509a72975a3297182ceec79','skip/6','skip',1.79817999114540219302e+09,'{"number":6}');
INSERT INTO "events" VALUES(26,'40e3c5b64509a72975a3297182ceec79','choice/ending','choice',1.79817999114540219302e+09,'{"value":["perfect",[1,0]]}');
INSERT INTO "events" VALUES(27,'40e3c5b64509a72975a3297182ceec79','batch/1.5','batch',1.79817999134239888195e+09,'{"resources_id":"e73840fedc9ca2780efd2e6ebf8be9f6","split":"val","tags":{"phase":"final","candidate":1},"tasks":3,"scored":3,"paid":3,"mean":1.0,"seconds":0.0976,"rollouts_used":18}');
INSERT INTO "events" VALUES(28,'40e3c5b64509a72975a3297182ceec79','candidate/1/final','candidate',1.79817999134239888195e+09,'{"number":1,"resources_id":"e73840fedc9ca2780efd2e6ebf8be9f6","parents":[0],"origin":"proposal","changed":["notes"],"status":"kept","reason":null,"flags":[],"train_before":0.0,"train_after":1.0,"val":1.0,"val_scores":{"13":1.0,"8":1.0,"3":1.0},"best":true,"reflection":null,"rollouts_used":18}');
INSERT INTO "events" VALUES(29,'40e3c5b64509a72975a3297182ceec79','candidate/0/final','candidate',1.79817999134239888195e+09,'{"number":0,"resources_id":"394006055690cce501188fcd5128e5c4","parents":[],"origin":"seed","changed":[],"status":"kept","reason":null,"flags":[],"train_before":null,"train_after":null,"val":0.0,"val_scores":{"13":0.0,"8":0.0,"3":0.0},"best":false,"reflection":null,"rollouts_used":18}');
INSERT INTO "events" VALUES(30,'40e3c5b64509a72975a3297182ceec79','search_ended/search','search_ended',1.79817999134239888195e+09,'{"resources_id":"e73840fedc9ca2780efd2e6ebf8be9f6","candidate":1,"val":1.0,"seed_val":0.0,"stop_reason":"perfect","details":{"proposals":{"kept":1,"perfect":5},"in_flight":1,"val_tasks":3},"also":{}}');
INSERT INTO "events" VALUES(31,'40e3c5b64509a72975a3297182ceec79','choice/test_uses','choice',1.79817999154146075245e+09,'{"value":1}');
INSERT INTO "events" VALUES(32,'40e3c5b64509a72975a3297182ceec79','verdict/test','verdict',1.79817999166892123225e+09,'{"verdict":"PASS","reason":null,"tasks":6,"baseline":0.0,"best":1.0,"gain":1.0,"low":1.0,"high":1.0,"confidence":0.9,"won":["1","5","9","10","11","15"],"lost":[],"caveats":["The tasks are synthetic.","The split ''test'' shows the same difference in every cluster, so an interval has no width. Up to 39.3% of clusters could differ and not be among these."],"explanation":"PASS: ''best'' is usefully better than ''baseline''.\n\nOn 6 tasks (split ''test'') the mean reward went from 0.000 to 1.000: +1.000, 90% interval +1.000 to +1.000.\n6 tasks got better and 0 got worse.\n\n  pass  Useful gain: ''best'' is +1.000 against ''baseline'', at least the 0.05 asked for, and its whole interval is above 0.\n  pass  No regression: ''best'' is +1.000 against ''baseline'', no more of a loss than the 0.01 allowed.\n\nCaveat: The tasks are synthetic.\nCaveat: The split ''test'' shows the same difference in every cluster, so an interval has no width. Up to 39.3% of clusters could differ and not be among these."}');
CREATE TABLE label_moves (
	seq INTEGER NOT NULL, 
	id TEXT NOT NULL, 
	name TEXT NOT NULL, 
	version INTEGER NOT NULL, 
	resources_id TEXT NOT NULL, 
	action TEXT NOT NULL, 
	created_at DOUBLE NOT NULL, 
	evidence TEXT NOT NULL, 
	PRIMARY KEY (seq)
);
INSERT INTO "label_moves" VALUES(1,'800c11c80c71424a8b1dee8e47ce90d1','kept/production',1,'e73840fedc9ca2780efd2e6ebf8be9f6','promote',1.7981800010030016899e+09,'{"verdict":"PASS","mode":"gain","gain":1.0,"low":1.0,"high":1.0,"tasks":6,"baseline":"394006055690cce501188fcd5128e5c4","run_id":"40e3c5b64509a72975a3297182ceec79","receipt_sha256":"7ad8f0508ea02c559cb5a2d297ed05132443a815381345d424d79ec9b0c56a69","caveats":["The tasks are synthetic.","The split ''test'' shows the same difference in every cluster, so an interval has no width. Up to 39.3% of clusters could differ and not be among these."]}');
CREATE TABLE model_calls (
	id TEXT NOT NULL, 
	attempt_id TEXT NOT NULL, 
	run_id TEXT, 
	model TEXT NOT NULL, 
	question TEXT NOT NULL, 
	status TEXT NOT NULL, 
	reason TEXT, 
	tokens BIGINT NOT NULL, 
	created_at DOUBLE NOT NULL, 
	started_at DOUBLE, 
	ended_at DOUBLE, 
	expires_at DOUBLE NOT NULL, 
	trouble TEXT, 
	PRIMARY KEY (id)
);
CREATE TABLE model_gates (
	model TEXT NOT NULL, 
	paused_until DOUBLE NOT NULL, 
	last_minute TEXT NOT NULL, 
	PRIMARY KEY (model)
);
CREATE TABLE resources (
	id TEXT NOT NULL, 
	created_at DOUBLE NOT NULL, 
	texts TEXT NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "resources" VALUES('394006055690cce501188fcd5128e5c4',1.7981799895523724556e+09,'{"notes":"# Notes"}');
INSERT INTO "resources" VALUES('e73840fedc9ca2780efd2e6ebf8be9f6',1.7981799904163143635e+09,'{"notes":"# Notes\n- question 5 \u00e9 -> topic1\n- question 6 \u00e9 -> topic0\n- question 3 \u00e9 -> topic1\n"}');
CREATE TABLE rollouts (
	seq INTEGER NOT NULL, 
	id TEXT NOT NULL, 
	status TEXT NOT NULL, 
	queue TEXT NOT NULL, 
	run_id TEXT, 
	resources_id TEXT, 
	agent_version TEXT, 
	timeout_seconds DOUBLE, 
	max_attempts INTEGER NOT NULL, 
	seed INTEGER NOT NULL, 
	attempts INTEGER NOT NULL, 
	strikes INTEGER NOT NULL, 
	losses INTEGER NOT NULL, 
	isolate BOOLEAN NOT NULL, 
	created_at DOUBLE NOT NULL, 
	available_at DOUBLE NOT NULL, 
	finished_at DOUBLE, 
	attempt_id TEXT, 
	reward DOUBLE, 
	usd DOUBLE, 
	input_bytes INTEGER NOT NULL, 
	result_bytes INTEGER NOT NULL, 
	tags TEXT NOT NULL, 
	models TEXT NOT NULL, 
	model_fingerprints TEXT NOT NULL, 
	scores TEXT, 
	error TEXT, 
	feedback TEXT, 
	input TEXT NOT NULL, 
	output TEXT, 
	PRIMARY KEY (seq)
);
INSERT INTO "rollouts" VALUES(1,'d3b88f345fa446460c68cbc54c5c72ef','succeeded','default','40e3c5b64509a72975a3297182ceec79','394006055690cce501188fcd5128e5c4','1',NULL,3,1555089133,1,0,0,0,1.79817999002043962483e+09,1.79817999021026563638e+09,1.79817999021026563638e+09,'01a2abe12a316fc6872f4389b275dcfe',0.0,NULL,49,10,'{"split":"val","task":"13","repeat":0,"phase":"seed","candidate":0}','{}','{}','{}',NULL,'null','{"text":"question 12 \u00e9","expected":"topic0"}','null');
INSERT INTO "rollouts" VALUES(2,'09ed8cbef58359004dee3cdae7c72539','succeeded','default','40e3c5b64509a72975a3297182ceec79','394006055690cce501188fcd5128e5c4','1',NULL,3,1287521264,1,0,0,0,1.79817999002043962483e+09,1.79817999014752650261e+09,1.79817999014752650261e+09,'01a2abe12a31a6a2807c1f9d2e658fde',0.0,NULL,48,10,'{"split":"val","task":"8","repeat":0,"phase":"seed","candidate":0}','{}','{}','{}',NULL,'null','{"text":"question 7 \u00e9","expected":"topic1"}','null');
INSERT INTO "rollouts" VALUES(3,'d1fadb84d223849217b29a057c88d8ea','succeeded','default','40e3c5b64509a72975a3297182ceec79','394006055690cce501188fcd5128e5c4','1',NULL,3,408038424,1,0,0,0,1.79817999002043962483e+09,1.79817999021026563638e+09,1.79817999021026563638e+09,'01a2abe12a31e64afece41e17a0d47fa',0.0,NULL,48,10,'{"split":"val","task":"3","repeat":0,"phase":"seed","candidate":0}','{}','{}','{}',NULL,'null','{"text":"question 2 \u00e9","expected":"topic0"}','null');
INSERT INTO "rollouts" VALUES(4,'1226473fc6fbdd74e65269eb386d01d7','succeeded','default','40e3c5b64509a72975a3297182ceec79','394006055690cce501188fcd5128e5c4','1',NULL,3,1930321131,1,0,0,0,1.79817999031045508383e+09,1.79817999035296320915e+09,1.79817999035296320915e+09,'01a2abe12b2f22fc776b73d2f6d9222c',0.0,NULL,48,10,'{"split":"train","task":"6","repeat":0,"phase":"parent","proposal":1,"candidate":0,"allowance":"1"}','{}','{}','{}',NULL,'null','{"text":"question 5 \u00e9","expected":"topic1"}','null');
INSERT INTO "rollouts" VALUES(5,'956183369f4f4776e195694d95502b5a','succeeded','default','40e3c5b64509a72975a3297182ceec79','394006055690cce501188fcd5128e5c4','1',NULL,3,722793408,1,0,0,0,1.79817999031045508383e+09,1.79817999035296320915e+09,1.79817999035296320915e+09,'01a2abe12b2f2b27b518f519e65b00b7',0.0,NULL,48,10,'{"split":"train","task":"7","repeat":0,"phase":"parent","proposal":1,"candidate":0,"allowance":"1"}','{}','{}','{}',NULL,'null','{"text":"question 6 \u00e9","expected":"topic0"}','null');
INSERT INTO "rollouts" VALUES(6,'881a813facfa88f48d124f2621638ef1','succeeded','default','40e3c5b64509a72975a3297182ceec79','394006055690cce501188fcd5128e5c4','1',NULL,3,1994546782,1,0,0,0,1.79817999031045508383e+09,1.79817999035296320915e+09,1.79817999035296320915e+09,'01a2abe12b2f93c9fed4958c34c22e82',0.0,NULL,48,10,'{"split":"train","task":"4","repeat":0,"phase":"parent","proposal":1,"candidate":0,"allowance":"1"}','{}','{}','{}',NULL,'null','{"text":"question 3 \u00e9","expected":"topic1"}','null');
INSERT INTO "rollouts" VALUES(7,'1ae734ee3a3c83a32db8923c8e1c1314','succeeded','default','40e3c5b64509a72975a3297182ceec79','e73840fedc9ca2780efd2e6ebf8be9f6','1',NULL,3,1930321131,1,0,0,0,1.79817999045827078821e+09,1.79817999051425480845e+09,1.79817999051425480845e+09,'01a2abe12bc67976ea8c9b5bc5096a94',1.0,NULL,48,10,'{"split":"train","task":"6","repeat":0,"phase":"child","proposal":1,"candidate":1,"allowance":"1"}','{}','{}','{}',NULL,'null','{"text":"question 5 \u00e9","expected":"topic1"}','null');
INSERT INTO "rollouts" VALUES(8,'aca6bab8469afdbe03fb38defa878a1a','succeeded','default','40e3c5b64509a72975a3297182ceec79','e73840fedc9ca2780efd2e6ebf8be9f6','1',NULL,3,722793408,1,0,0,0,1.79817999045827078821e+09,1.79817999051425480845e+09,1.79817999051425480845e+09,'01a2abe12bc6ce68266d746e9e1b207f',1.0,NULL,48,10,'{"split":"train","task":"7","repeat":0,"phase":"child","proposal":1,"candidate":1,"allowance":"1"}','{}','{}','{}',NULL,'null','{"text":"question 6 \u00e9","expected":"topic0"}','null');
INSERT INTO "rollouts" VALUES(9,'0d9be1fa2cfca5d7c1be9296da2fc1ab','succeeded','default','40e3c5b64509a72975a3297182ceec79','e73840fedc9ca2780efd2e6ebf8be9f6','1',NULL,3,1994546782,1,0,0,0,1.79817999045827078821e+09,1.79817999051425480845e+09,1.79817999051425480845e+09,'01a2abe12bc69313aee71c2c1d8034c6',1.0,NULL,48,10,'{"split":"train","task":"4","repeat":0,"phase":"child","proposal":1,"candidate":1,"allowance":"1"}','{}','{}','{}',NULL,'null','{"text":"question 3 \u00e9","expected":"topic1"}','null');
INSERT INTO "rollouts" VALUES(10,'1b33cffefc49babd81e23e16f3dbdb2a','succeeded','default','40e3c5b64509a72975a3297182ceec79','e73840fedc9ca2780efd2e6ebf8be9f6','1',NULL,3,1555089133,1,0,0,0,1.79817999055821609501e+09,1.79817999059809947013e+09,1.79817999059809947013e+09,'01a2abe12c2523297ae3668fd602474b',1.0,NULL,49,10,'{"split":"val","task":"13","repeat":0,"phase":"val","proposal":1,"candidate":1,"allowance":"1"}','{}','{}','{}',NULL,'null','{"text":"question 12 \u00e9","expected":"topic0"}','null');
INSERT INTO "rollouts" VALUES(11,'ca2172c289fd2598e7a71eb59c73cb4c','succeeded','default','40e3c5b64509a72975a3297182ceec79','e73840fedc9ca2780efd2e6ebf8be9f6','1',NULL,3,1287521264,1,0,0,0,1.79817999055821609501e+09,1.79817999059809947013e+09,1.79817999059809947013e+09,'01a2abe12c252dfdf8f9156d9066fd82',1.0,NULL,48,10,'{"split":"val","task":"8","repeat":0,"phase":"val","proposal":1,"candidate":1,"allowance":"1"}','{}','{}','{}',NULL,'null','{"text":"question 7 \u00e9","expected":"topic1"}','null');
INSERT INTO "rollouts" VALUES(12,'1acd6754c89fe33fe1518b81cf5858ac','succeeded','default','40e3c5b64509a72975a3297182ceec79','e73840fedc9ca2780efd2e6ebf8be9f6','1',NULL,3,408038424,1,0,0,0,1.79817999055821609501e+09,1.79817999059809947013e+09,1.79817999059809947013e+09,'01a2abe12c25034b14b70cea6438b430',1.0,NULL,48,10,'{"split":"val","task":"3","repeat":0,"phase":"val","proposal":1,"candidate":1,"allowance":"1"}','{}','{}','{}',NULL,'null','{"text":"question 2 \u00e9","expected":"topic0"}','null');
INSERT INTO "rollouts" VALUES(13,'958f9a1f53263940b78dd1b262a76ec5','succeeded','default','40e3c5b64509a72975a3297182ceec79','e73840fedc9ca2780efd2e6ebf8be9f6','1',NULL,3,494355966,1,0,0,0,1.79817999070637845994e+09,1.79817999075614190105e+09,1.79817999075614190105e+09,'01a2abe12cbb53e24acec5d43e1e8fa3',1.0,NULL,49,10,'{"split":"train","task":"14","repeat":0,"phase":"parent","proposal":2,"candidate":1,"allowance":"2"}','{}','{}','{}',NULL,'null','{"text":"question 13 \u00e9","expected":"topic1"}','null');
INSERT INTO "rollouts" VALUES(14,'b1d0d62fba9c653600437c17dddb5d76','succeeded','default','40e3c5b64509a72975a3297182ceec79','e73840fedc9ca2780efd2e6ebf8be9f6','1',NULL,3,399620272,1,0,0,0,1.79817999070637845994e+09,1.79817999075614190105e+09,1.79817999075614190105e+09,'01a2abe12cbb503ccda650644da01c33',1.0,NULL,49,10,'{"split":"train","task":"12","repeat":0,"phase":"parent","proposal":2,"candidate":1,"allowance":"2"}','{}','{}','{}',NULL,'null','{"text":"question 11 \u00e9","expected":"topic1"}','null');
INSERT INTO "rollouts" VALUES(15,'7c72ade86a2690b81bbe72647366a180','succeeded','default','40e3c5b64509a72975a3297182ceec79','e73840fedc9ca2780efd2e6ebf8be9f6','1',NULL,3,393210805,1,0,0,0,1.79817999070637845994e+09,1.79817999075614190105e+09,1.79817999075614190105e+09,'01a2abe12cbb44e7e87a9ab9cab44d90',1.0,NULL,48,10,'{"split":"train","task":"2","repeat":0,"phase":"parent","proposal":2,"candidate":1,"allowance":"2"}','{}','{}','{}',NULL,'null','{"text":"question 1 \u00e9","expected":"topic1"}','null');
INSERT INTO "rollouts" VALUES(16,'1fa2c90f8d445beabdb1599a74e63ca4','succeeded','default','40e3c5b64509a72975a3297182ceec79','e73840fedc9ca2780efd2e6ebf8be9f6','1',NULL,3,1436290937,1,0,0,0,1.79817999119369316103e+09,1.79817999124348402019e+09,1.79817999124348402019e+09,'01a2abe12ea19ce72ad96fd9ef130e5a',1.0,NULL,49,10,'{"split":"val","task":"13","repeat":1,"phase":"final","candidate":1}','{}','{}','{}',NULL,'null','{"text":"question 12 \u00e9","expected":"topic0"}','null');
INSERT INTO "rollouts" VALUES(17,'030654d2494ab21a7b23f4f0e191abe4','succeeded','default','40e3c5b64509a72975a3297182ceec79','e73840fedc9ca2780efd2e6ebf8be9f6','1',NULL,3,1486365014,1,0,0,0,1.79817999119369316103e+09,1.79817999124348402019e+09,1.79817999124348402019e+09,'01a2abe12ea15aeb7ad0ed6f63bf1d15',1.0,NULL,48,10,'{"split":"val","task":"8","repeat":1,"phase":"final","candidate":1}','{}','{}','{}',NULL,'null','{"text":"question 7 \u00e9","expected":"topic1"}','null');
INSERT INTO "rollouts" VALUES(18,'5bfb19c9c3e12d0d06a8dd25e592e5aa','succeeded','default','40e3c5b64509a72975a3297182ceec79','e73840fedc9ca2780efd2e6ebf8be9f6','1',NULL,3,1882656620,1,0,0,0,1.79817999119369316103e+09,1.79817999124348402019e+09,1.79817999124348402019e+09,'01a2abe12ea149b1d303cadceab08899',1.0,NULL,48,10,'{"split":"val","task":"3","repeat":1,"phase":"final","candidate":1}','{}','{}','{}',NULL,'null','{"text":"question 2 \u00e9","expected":"topic0"}','null');
INSERT INTO "rollouts" VALUES(19,'c8a733d6acc570e7bc2568ee74d6a0fd','succeeded','default','40e3c5b64509a72975a3297182ceec79','394006055690cce501188fcd5128e5c4','1',NULL,3,932592981,1,0,0,0,1.7981799913896887302e+09,1.79817999143380212782e+09,1.79817999143380212782e+09,'01a2abe12f6d8cb09af551ed053da525',0.0,NULL,48,10,'{"split":"test","task":"1","repeat":0,"phase":"test","arm":"baseline"}','{}','{}','{}',NULL,'null','{"text":"question 0 \u00e9","expected":"topic0"}','null');
INSERT INTO "rollouts" VALUES(20,'322c99d4892378ec85790f927408dab4','succeeded','default','40e3c5b64509a72975a3297182ceec79','e73840fedc9ca2780efd2e6ebf8be9f6','1',NULL,3,932592981,1,0,0,0,1.7981799913896887302e+09,1.79817999143380212782e+09,1.79817999143380212782e+09,'01a2abe12f6dfe845f78ab2564adc64a',1.0,NULL,48,10,'{"split":"test","task":"1","repeat":0,"phase":"test","arm":"best"}','{}','{}','{}',NULL,'null','{"text":"question 0 \u00e9","expected":"topic0"}','null');
INSERT INTO "rollouts" VALUES(21,'be21df1b43ef2d4178031920ee9a2433','succeeded','default','40e3c5b64509a72975a3297182ceec79','394006055690cce501188fcd5128e5c4','1',NULL,3,476413592,1,0,0,0,1.7981799913896887302e+09,1.79817999143380212782e+09,1.79817999143380212782e+09,'01a2abe12f6d90f28b844950deff1557',0.0,NULL,48,10,'{"split":"test","task":"5","repeat":0,"phase":"test","arm":"baseline"}','{}','{}','{}',NULL,'null','{"text":"question 4 \u00e9","expected":"topic0"}','null');
INSERT INTO "rollouts" VALUES(22,'b92a3db23740a7fb12126b2d668efa2e','succeeded','default','40e3c5b64509a72975a3297182ceec79','e73840fedc9ca2780efd2e6ebf8be9f6','1',NULL,3,476413592,1,0,0,0,1.7981799913896887302e+09,1.79817999143380212782e+09,1.79817999143380212782e+09,'01a2abe12f6d90fd24775bcb2060ad41',1.0,NULL,48,10,'{"split":"test","task":"5","repeat":0,"phase":"test","arm":"best"}','{}','{}','{}',NULL,'null','{"text":"question 4 \u00e9","expected":"topic0"}','null');
INSERT INTO "rollouts" VALUES(23,'6653fab3478b49a7247c5c05d2615cb0','succeeded','default','40e3c5b64509a72975a3297182ceec79','394006055690cce501188fcd5128e5c4','1',NULL,3,585382319,1,0,0,0,1.7981799913896887302e+09,1.79817999143380212782e+09,1.79817999143380212782e+09,'01a2abe12f6d771275ac2dd7980e24fa',0.0,NULL,48,10,'{"split":"test","task":"9","repeat":0,"phase":"test","arm":"baseline"}','{}','{}','{}',NULL,'null','{"text":"question 8 \u00e9","expected":"topic0"}','null');
INSERT INTO "rollouts" VALUES(24,'dcce0ad94d9366a3358e7abfc3b75635','succeeded','default','40e3c5b64509a72975a3297182ceec79','e73840fedc9ca2780efd2e6ebf8be9f6','1',NULL,3,585382319,1,0,0,0,1.7981799913896887302e+09,1.79817999143380212782e+09,1.79817999143380212782e+09,'01a2abe12f6d60052ed016c123d7424e',1.0,NULL,48,10,'{"split":"test","task":"9","repeat":0,"phase":"test","arm":"best"}','{}','{}','{}',NULL,'null','{"text":"question 8 \u00e9","expected":"topic0"}','null');
INSERT INTO "rollouts" VALUES(25,'20b64c278a58f2de37f1f1449478e549','succeeded','default','40e3c5b64509a72975a3297182ceec79','394006055690cce501188fcd5128e5c4','1',NULL,3,758831958,1,0,0,0,1.7981799913896887302e+09,1.79817999143380212782e+09,1.79817999143380212782e+09,'01a2abe12f6df053bd3f5f2c375c57e8',0.0,NULL,48,10,'{"split":"test","task":"10","repeat":0,"phase":"test","arm":"baseline"}','{}','{}','{}',NULL,'null','{"text":"question 9 \u00e9","expected":"topic1"}','null');
INSERT INTO "rollouts" VALUES(26,'15dd53ce6f96101362c3a59efabab8c1','succeeded','default','40e3c5b64509a72975a3297182ceec79','e73840fedc9ca2780efd2e6ebf8be9f6','1',NULL,3,758831958,1,0,0,0,1.7981799913896887302e+09,1.79817999143380212782e+09,1.79817999143380212782e+09,'01a2abe12f6d1752008f0083cf3ffb84',1.0,NULL,48,10,'{"split":"test","task":"10","repeat":0,"phase":"test","arm":"best"}','{}','{}','{}',NULL,'null','{"text":"question 9 \u00e9","expected":"topic1"}','null');
INSERT INTO "rollouts" VALUES(27,'fc88d08f1c47aa8f557c025b24d9dbe9','succeeded','default','40e3c5b64509a72975a3297182ceec79','394006055690cce501188fcd5128e5c4','1',NULL,3,1952539817,1,0,0,0,1.7981799913896887302e+09,1.79817999143380212782e+09,1.79817999143380212782e+09,'01a2abe12f6d8ddae008272ebb58cfa6',0.0,NULL,49,10,'{"split":"test","task":"11","repeat":0,"phase":"test","arm":"baseline"}','{}','{}','{}',NULL,'null','{"text":"question 10 \u00e9","expected":"topic0"}','null');
INSERT INTO "rollouts" VALUES(28,'4afe8b4e3ff372f1cffdd8c519448272','succeeded','default','40e3c5b64509a72975a3297182ceec79','e73840fedc9ca2780efd2e6ebf8be9f6','1',NULL,3,1952539817,1,0,0,0,1.7981799913896887302e+09,1.79817999143380212782e+09,1.79817999143380212782e+09,'01a2abe12f6dedd53c89d51d3918fb40',1.0,NULL,49,10,'{"split":"test","task":"11","repeat":0,"phase":"test","arm":"best"}','{}','{}','{}',NULL,'null','{"text":"question 10 \u00e9","expected":"topic0"}','null');
INSERT INTO "rollouts" VALUES(29,'00648f54e977adde170bfc7f526e500f','succeeded','default','40e3c5b64509a72975a3297182ceec79','394006055690cce501188fcd5128e5c4','1',NULL,3,137445602,1,0,0,0,1.7981799913896887302e+09,1.79817999143380212782e+09,1.79817999143380212782e+09,'01a2abe12f6db3edf30b36961aee1453',0.0,NULL,49,10,'{"split":"test","task":"15","repeat":0,"phase":"test","arm":"baseline"}','{}','{}','{}',NULL,'null','{"text":"question 14 \u00e9","expected":"topic0"}','null');
INSERT INTO "rollouts" VALUES(30,'3f2e646d7968cf7aabece8a05afc2c6e','succeeded','default','40e3c5b64509a72975a3297182ceec79','e73840fedc9ca2780efd2e6ebf8be9f6','1',NULL,3,137445602,1,0,0,0,1.7981799913896887302e+09,1.79817999146131062503e+09,1.79817999146131062503e+09,'01a2abe12f6d3241c711b8fb0998a2cf',1.0,NULL,49,10,'{"split":"test","task":"15","repeat":0,"phase":"test","arm":"best"}','{}','{}','{}',NULL,'null','{"text":"question 14 \u00e9","expected":"topic0"}','null');
CREATE TABLE rollyard_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT rollyard_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "rollyard_version" VALUES('0002');
CREATE TABLE runs (
	seq INTEGER NOT NULL, 
	id TEXT NOT NULL, 
	name TEXT NOT NULL, 
	kind TEXT NOT NULL, 
	status TEXT NOT NULL, 
	test_hash TEXT, 
	holder TEXT, 
	held_until DOUBLE NOT NULL, 
	fence INTEGER NOT NULL, 
	sequence BIGINT NOT NULL, 
	created_at DOUBLE NOT NULL, 
	updated_at DOUBLE NOT NULL, 
	progress TEXT NOT NULL, 
	"plan" TEXT NOT NULL, 
	result TEXT, 
	PRIMARY KEY (seq)
);
INSERT INTO "runs" VALUES(1,'40e3c5b64509a72975a3297182ceec79','kept','optimize','finished','4c7c62d6c9dcca93520da464ba9cf47f',NULL,0.0,1,4938735209117,1.7981799895904054642e+09,1.79817999169626116756e+09,'{"phase":"finished","note":"","seed_val":0.0,"best_val":1.0,"best_candidate":1,"best_resources_id":"e73840fedc9ca2780efd2e6ebf8be9f6","rollouts_used":30,"rollouts_expected":30,"model_calls":0,"usd":0.0,"rollouts_per_second":17.53542462790868,"seconds":1.9801156009998522,"seconds_left":0,"waiting":[],"error":null}','{"name":"kept","algorithm":"gepa","summary":"GEPA, proposer examples, minibatch 3, all 3 validation tasks","agent":"agent.py:answer","seed_resources_id":"394006055690cce501188fcd5128e5c4","editable":["notes"],"frozen":[],"tasks":{"train":6,"val":3,"test":6},"repeats":1,"budget":{"rollouts":60},"search_rollouts":46,"test_rollouts":12,"spare_rollouts":2,"estimates":{"agent":{"model":null,"calls":58,"tokens_in":null,"tokens_out":null,"usd":null}},"power":"6 test tasks can detect a gain of about 0.54 (four times in five, with 0/1 rewards that differ on 20% of tasks). Detecting 0.05 would take about 690.","caveats":[],"gate":{"settings":{"mode":"gain","min_gain":0.05,"non_inferiority_margin":0.03,"max_regression":0.01,"strict":false,"guardrails":{},"method":"cluster_t","confidence":0.9,"resamples":2000,"seed":0},"fixed_in_advance":true,"test_hash":"4c7c62d6c9dcca93520da464ba9cf47f","tasks":6,"tasks_sha256":"33458002517aded49ba1e12aff3f51c032fdb69730b8d7663d30671c346b7dea","repeats":1,"held_out":true,"smoke_test":false,"synthetic":true,"limited":false,"caveats":[]},"identity":{"the agent''s code or version":"1","the tasks of data.train":"ac945d5356e219ebf8d25353a9be3201","the tasks of data.val":"eebbc481179e494e27353aa6dfb91b69","the tasks of data.test":"1ff929551bd893c8860f46fdcabb5ebd","the seed text of resources.notes":"4f88351a8ce19bfd1dde981c34b30858","resources.notes.frozen":false,"queue":"default","timeout_seconds":null,"failure_reward":0.0,"repeats":1,"optimizer.algorithm":"gepa","optimizer.seed":0,"optimizer.proposer":"examples","optimizer.reflection_template":null,"optimizer.example_template":null,"optimizer.max_chars":null,"optimizer.predicted_score":null,"optimizer.reference_score":null,"optimizer.minibatch":3,"optimizer.validation":"racing","optimizer.selector":"auto","optimizer.change":"one","optimizer.merges":5,"optimizer.perfect_reward":null,"gate.mode":"gain","gate.min_gain":0.05,"gate.non_inferiority_margin":0.03,"gate.max_regression":0.01,"gate.strict":false,"gate.guardrails":{},"gate.method":"cluster_t","gate.confidence":0.9,"gate.resamples":2000,"gate.seed":0}}','{"schema_version":1,"run_id":"40e3c5b64509a72975a3297182ceec79","name":"kept","algorithm":"gepa","complete":true,"stop_reason":"perfect","rollouts_used":30,"usd":null,"usage":{},"seconds":1.91,"seed":{"resources":{"notes":"# Notes"},"resources_id":"394006055690cce501188fcd5128e5c4","val":0.0,"candidate":0,"files":{"notes":"notes.md"}},"best":{"resources":{"notes":"# Notes\n- question 5 \u00e9 -> topic1\n- question 6 \u00e9 -> topic0\n- question 3 \u00e9 -> topic1\n"},"resources_id":"e73840fedc9ca2780efd2e6ebf8be9f6","val":1.0,"candidate":1,"files":{"notes":"notes.md"}},"test":{"verdict":"PASS","reason":null,"tasks":6,"baseline":0.0,"best":1.0,"gain":1.0,"low":1.0,"high":1.0,"confidence":0.9,"won":["1","5","9","10","11","15"],"lost":[],"caveats":["The tasks are synthetic.","The split ''test'' shows the same difference in every cluster, so an interval has no width. Up to 39.3% of clusters could differ and not be among these."],"explanation":"PASS: ''best'' is usefully better than ''baseline''.\n\nOn 6 tasks (split ''test'') the mean reward went from 0.000 to 1.000: +1.000, 90% interval +1.000 to +1.000.\n6 tasks got better and 0 got worse.\n\n  pass  Useful gain: ''best'' is +1.000 against ''baseline'', at least the 0.05 asked for, and its whole interval is above 0.\n  pass  No regression: ''best'' is +1.000 against ''baseline'', no more of a loss than the 0.01 allowed.\n\nCaveat: The tasks are synthetic.\nCaveat: The split ''test'' shows the same difference in every cluster, so an interval has no width. Up to 39.3% of clusters could differ and not be among these."},"search":{"proposals":{"kept":1,"perfect":5},"in_flight":1,"val_tasks":3},"also":{}}');
CREATE TABLE service (
	id INTEGER NOT NULL, 
	secret TEXT NOT NULL, 
	swept_at DOUBLE NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "service" VALUES(1,'0',1.7981799928651061058e+09);
CREATE TABLE spans (
	attempt_id TEXT NOT NULL, 
	position INTEGER NOT NULL, 
	ids TEXT NOT NULL, 
	body TEXT NOT NULL, 
	PRIMARY KEY (attempt_id, position)
);
INSERT INTO "spans" VALUES('01a2abe12a31a6a2807c1f9d2e658fde',0,'d2a36afd00427137','[{"span_id":"d2a36afd00427137","name":"look up","attributes":{"topic":"topic1"},"parent_id":null,"start":1798179990.1385725,"end":1798179990.1385865,"status":"unset","status_message":null,"events":[]}]');
INSERT INTO "spans" VALUES('01a2abe12a316fc6872f4389b275dcfe',0,'b0a9e2f234da1638','[{"span_id":"b0a9e2f234da1638","name":"look up","attributes":{"topic":"topic0"},"parent_id":null,"start":1798179990.1503637,"end":1798179990.1503797,"status":"unset","status_message":null,"events":[]}]');
INSERT INTO "spans" VALUES('01a2abe12a31e64afece41e17a0d47fa',0,'9b5d9e080798d1d2','[{"span_id":"9b5d9e080798d1d2","name":"look up","attributes":{"topic":"topic0"},"parent_id":null,"start":1798179990.150583,"end":1798179990.1505883,"status":"unset","status_message":null,"events":[]}]');
INSERT INTO "spans" VALUES('01a2abe12b2f2b27b518f519e65b00b7',0,'335c4c11b2fd5401','[{"span_id":"335c4c11b2fd5401","name":"look up","attributes":{"topic":"topic0"},"parent_id":null,"start":1798179990.3464606,"end":1798179990.34647,"status":"unset","status_message":null,"events":[]}]');
INSERT INTO "spans" VALUES('01a2abe12b2f93c9fed4958c34c22e82',0,'3078f67ff45456e4','[{"span_id":"3078f67ff45456e4","name":"look up","attributes":{"topic":"topic1"},"parent_id":null,"start":1798179990.3475406,"end":1798179990.3475509,"status":"unset","status_message":null,"events":[]}]');
INSERT INTO "spans" VALUES('01a2abe12b2f22fc776b73d2f6d9222c',0,'6c2ced6d54d5397b','[{"span_id":"6c2ced6d54d5397b","name":"look up","attributes":{"topic":"topic1"},"parent_id":null,"start":1798179990.3477006,"end":1798179990.3477082,"status":"unset","status_message":null,"events":[]}]');
INSERT INTO "spans" VALUES('01a2abe12bc6ce68266d746e9e1b207f',0,'b17a97d04b51f9ee','[{"span_id":"b17a97d04b51f9ee","name":"look up","attributes":{"topic":"topic0"},"parent_id":null,"start":1798179990.5003119,"end":1798179990.5003219,"status":"unset","status_message":null,"events":[]}]');
INSERT INTO "spans" VALUES('01a2abe12bc67976ea8c9b5bc5096a94',0,'cdb486fb0053206a','[{"span_id":"cdb486fb0053206a","name":"look up","attributes":{"topic":"topic1"},"parent_id":null,"start":1798179990.502901,"end":1798179990.5029123,"status":"unset","status_message":null,"events":[]}]');
INSERT INTO "spans" VALUES('01a2abe12bc69313aee71c2c1d8034c6',0,'7ba62b4b6ff2beed','[{"span_id":"7ba62b4b6ff2beed","name":"look up","attributes":{"topic":"topic1"},"parent_id":null,"start":1798179990.5030322,"end":1798179990.5030363,"status":"unset","status_message":null,"events":[]}]');
INSERT INTO "spans" VALUES('01a2abe12c252dfdf8f9156d9066fd82',0,'429ed4846dc1cc24','[{"span_id":"429ed4846dc1cc24","name":"look up","attributes":{"topic":"topic1"},"parent_id":null,"start":1798179990.5870633,"end":1798179990.5870743,"status":"unset","status_message":null,"events":[]}]');
INSERT INTO "spans" VALUES('01a2abe12c25034b14b70cea6438b430',0,'5956c0a8202573ea','[{"span_id":"5956c0a8202573ea","name":"look up","attributes":{"topic":"topic0"},"parent_id":null,"start":1798179990.5905063,"end":1798179990.5905163,"status":"unset","status_message":null,"events":[]}]');
INSERT INTO "spans" VALUES('01a2abe12c2523297ae3668fd602474b',0,'77a39d3e85fe21d6','[{"span_id":"77a39d3e85fe21d6","name":"look up","attributes":{"topic":"topic0"},"parent_id":null,"start":1798179990.5906367,"end":1798179990.5906432,"status":"unset","status_message":null,"events":[]}]');
INSERT INTO "spans" VALUES('01a2abe12cbb53e24acec5d43e1e8fa3',0,'1d2624b13b3ceb41','[{"span_id":"1d2624b13b3ceb41","name":"look up","attributes":{"topic":"topic1"},"parent_id":null,"start":1798179990.730307,"end":1798179990.7303143,"status":"unset","status_message":null,"events":[]}]');
INSERT INTO "spans" VALUES('01a2abe12cbb44e7e87a9ab9cab44d90',0,'ba56ebbd616932de','[{"span_id":"ba56ebbd616932de","name":"look up","attributes":{"topic":"topic1"},"parent_id":null,"start":1798179990.730422,"end":1798179990.7304256,"status":"unset","status_message":null,"events":[]}]');
INSERT INTO "spans" VALUES('01a2abe12cbb503ccda650644da01c33',0,'1866d890bf70843b','[{"span_id":"1866d890bf70843b","name":"look up","attributes":{"topic":"topic1"},"parent_id":null,"start":1798179990.7433426,"end":1798179990.7433527,"status":"unset","status_message":null,"events":[]}]');
INSERT INTO "spans" VALUES('01a2abe12ea149b1d303cadceab08899',0,'a456cf738e831f3f','[{"span_id":"a456cf738e831f3f","name":"look up","attributes":{"topic":"topic0"},"parent_id":null,"start":1798179991.229333,"end":1798179991.2293394,"status":"unset","status_message":null,"events":[]}]');
INSERT INTO "spans" VALUES('01a2abe12ea19ce72ad96fd9ef130e5a',0,'d9e6cfa7aae3afeb','[{"span_id":"d9e6cfa7aae3afeb","name":"look up","attributes":{"topic":"topic0"},"parent_id":null,"start":1798179991.2294385,"end":1798179991.2294424,"status":"unset","status_message":null,"events":[]}]');
INSERT INTO "spans" VALUES('01a2abe12ea15aeb7ad0ed6f63bf1d15',0,'e14351e8c34574a8','[{"span_id":"e14351e8c34574a8","name":"look up","attributes":{"topic":"topic1"},"parent_id":null,"start":1798179991.2293768,"end":1798179991.229386,"status":"unset","status_message":null,"events":[]}]');
INSERT INTO "spans" VALUES('01a2abe12f6dfe845f78ab2564adc64a',0,'0c2e2c2ac4fe72f4','[{"span_id":"0c2e2c2ac4fe72f4","name":"look up","attributes":{"topic":"topic0"},"parent_id":null,"start":1798179991.422836,"end":1798179991.4228458,"status":"unset","status_message":null,"events":[]}]');
INSERT INTO "spans" VALUES('01a2abe12f6d90fd24775bcb2060ad41',0,'ee4624814cc918ef','[{"span_id":"ee4624814cc918ef","name":"look up","attributes":{"topic":"topic0"},"parent_id":null,"start":1798179991.4229622,"end":1798179991.4229681,"status":"unset","status_message":null,"events":[]}]');
INSERT INTO "spans" VALUES('01a2abe12f6d1752008f0083cf3ffb84',0,'f31621e33ed1ce46','[{"span_id":"f31621e33ed1ce46","name":"look up","attributes":{"topic":"topic1"},"parent_id":null,"start":1798179991.4232194,"end":1798179991.4232275,"status":"unset","status_message":null,"events":[]}]');
INSERT INTO "spans" VALUES('01a2abe12f6dedd53c89d51d3918fb40',0,'77751ebf0ecf281b','[{"span_id":"77751ebf0ecf281b","name":"look up","attributes":{"topic":"topic0"},"parent_id":null,"start":1798179991.42329,"end":1798179991.4232929,"status":"unset","status_message":null,"events":[]}]');
INSERT INTO "spans" VALUES('01a2abe12f6d60052ed016c123d7424e',0,'e99692fa21a9ee3d','[{"span_id":"e99692fa21a9ee3d","name":"look up","attributes":{"topic":"topic0"},"parent_id":null,"start":1798179991.423331,"end":1798179991.4233336,"status":"unset","status_message":null,"events":[]}]');
INSERT INTO "spans" VALUES('01a2abe12f6d8cb09af551ed053da525',0,'906ee0c28a38c041','[{"span_id":"906ee0c28a38c041","name":"look up","attributes":{"topic":"topic0"},"parent_id":null,"start":1798179991.4298723,"end":1798179991.4298804,"status":"unset","status_message":null,"events":[]}]');
INSERT INTO "spans" VALUES('01a2abe12f6d90f28b844950deff1557',0,'388a6e498431ebb3','[{"span_id":"388a6e498431ebb3","name":"look up","attributes":{"topic":"topic0"},"parent_id":null,"start":1798179991.4300046,"end":1798179991.4300082,"status":"unset","status_message":null,"events":[]}]');
INSERT INTO "spans" VALUES('01a2abe12f6d771275ac2dd7980e24fa',0,'2970972b334afaa7','[{"span_id":"2970972b334afaa7","name":"look up","attributes":{"topic":"topic0"},"parent_id":null,"start":1798179991.430057,"end":1798179991.4300592,"status":"unset","status_message":null,"events":[]}]');
INSERT INTO "spans" VALUES('01a2abe12f6df053bd3f5f2c375c57e8',0,'d5c8983c91b09676','[{"span_id":"d5c8983c91b09676","name":"look up","attributes":{"topic":"topic1"},"parent_id":null,"start":1798179991.4301863,"end":1798179991.43019,"status":"unset","status_message":null,"events":[]}]');
INSERT INTO "spans" VALUES('01a2abe12f6d8ddae008272ebb58cfa6',0,'28429b91f6ed777f','[{"span_id":"28429b91f6ed777f","name":"look up","attributes":{"topic":"topic0"},"parent_id":null,"start":1798179991.430236,"end":1798179991.4302385,"status":"unset","status_message":null,"events":[]}]');
INSERT INTO "spans" VALUES('01a2abe12f6db3edf30b36961aee1453',0,'587c26e668f2a6ee','[{"span_id":"587c26e668f2a6ee","name":"look up","attributes":{"topic":"topic0"},"parent_id":null,"start":1798179991.430274,"end":1798179991.430276,"status":"unset","status_message":null,"events":[]}]');
INSERT INTO "spans" VALUES('01a2abe12f6d3241c711b8fb0998a2cf',0,'9107a266b80ffa2a','[{"span_id":"9107a266b80ffa2a","name":"look up","attributes":{"topic":"topic0"},"parent_id":null,"start":1798179991.4383721,"end":1798179991.4383776,"status":"unset","status_message":null,"events":[]}]');
CREATE TABLE workers (
	seq INTEGER NOT NULL, 
	id TEXT NOT NULL, 
	name TEXT NOT NULL, 
	queues TEXT NOT NULL, 
	slots INTEGER NOT NULL, 
	agent_version TEXT, 
	enforces_timeouts BOOLEAN NOT NULL, 
	last_seen DOUBLE NOT NULL, 
	alive_until DOUBLE NOT NULL, 
	gone BOOLEAN NOT NULL, 
	PRIMARY KEY (seq)
);
INSERT INTO "workers" VALUES(1,'82c8713f111142429e98171abf44007c','worker','["default"]',16,'1',1,1.79817999294361805916e+09,0.0,1);
CREATE UNIQUE INDEX label_moves_id ON label_moves (id);
CREATE UNIQUE INDEX label_moves_version ON label_moves (name, version);
CREATE UNIQUE INDEX rollouts_id ON rollouts (id);
CREATE INDEX rollouts_queued ON rollouts (queue, seq) WHERE status = 'queued';
CREATE INDEX rollouts_run ON rollouts (run_id, seq);
CREATE INDEX attempts_claim ON attempts (claim_id);
CREATE UNIQUE INDEX attempts_rollout ON attempts (rollout_seq, number);
CREATE INDEX attempts_running ON attempts (worker_id) WHERE status = 'running';
CREATE UNIQUE INDEX workers_id ON workers (id);
CREATE UNIQUE INDEX runs_id ON runs (id);
CREATE INDEX runs_name ON runs (name);
CREATE INDEX charges_open ON charges (expires_at) WHERE status = 'open';
CREATE INDEX charges_run ON charges (run_id);
CREATE UNIQUE INDEX events_key ON events (run_id, "key");
CREATE INDEX events_run ON events (run_id, seq);
CREATE INDEX model_calls_line ON model_calls (model, status, id);
CREATE INDEX model_calls_attempt ON model_calls (attempt_id);
COMMIT;
