package hopguard_test

import data.hopguard

dropped(claims) := result if result := hopguard.drop_scopes with input as {"subject": {"claims": claims}}

test_second_factor_keeps_them if count(dropped({"amr": ["pwd", "mfa"]})) == 0

test_password_alone_loses_them if "payments:send" in dropped({"amr": ["pwd"]})

test_no_amr_loses_them if "payments:send" in dropped({})
