"""The commonest wording of refusals and of thinking aloud, in the languages other than English."""

from functools import cache

import regex

REFUSALS = {
    "ar": r"لا (?:يمكنني|أستطيع|استطيع)|أنا آسف|أعتذر|لم يتم (?:تقديم|توفير|إرفاق) (?:أي )?صورة|لا توجد صورة"
    r"|كنموذج (?:لغوي|ذكاء)",
    "de": r"\b(?:ich kann|kann ich)\b[^.]{0,60}\b(?:nicht|keine?n?)\b|\btut mir leid\b"
    r"|\bich bin (?:leider )?nicht in der Lage|\b(?:ich sehe|sehe ich)(?: leider| hier)? kein"
    r"|\bkein (?:Bild|Foto) (?:\w+ )?(?:vorhanden|bereitgestellt|angehängt|beigefügt|vor\b)"
    r"|\bals (?:KI|Sprachmodell)\b[^.]{0,20}\bich\b|\bbitte lade\w* (?:Sie )?(?:ein|das) Bild",
    "es": r"\bno (?:puedo|soy capaz de|me es posible)\b|\blo siento\b|\bno veo (?:ninguna|la) imagen"
    r"|\bno (?:se (?:ha )?(?:proporcion|adjunt)\w+|hay) (?:ninguna )?imagen"
    r"|\bcomo (?:una? )?(?:IA|modelo de lenguaje),",
    "fr": r"\bje ne (?:peux|suis) (?:\w+ )?pas\b|\bje suis (?:désolée?|incapable)\b|^désolée?,"
    r"|\bje ne vois (?:aucune |pas d')image|\baucune image (?:n'(?:a été|est) )?(?:fournie|jointe)"
    r"|\ben tant qu'IA\b",
    "hi": r"मैं [^।.]{0,60}(?:नहीं [^।.]{0,12}सकत[ाी]|असमर्थ)|क्षमा करें|मुझे खेद है|माफ़? (?:कीजिए|करें)"
    r"|कोई (?:छवि|चित्र|तस्वीर) (?:प्रदान )?नहीं",
    "it": r"\bnon (?:posso|sono in grado|riesco a)\b|\bmi (?:di)?spiace\b|\bnon vedo (?:alcuna|nessuna) immagine"
    r"|\bnessuna immagine (?:è stata )?(?:fornita|allegata)|\bnon è stata fornita (?:alcuna|nessuna) immagine",
    "ja": r"申し訳(?:ありません|ございません)"
    r"|(?:お手伝い|お答え|説明|分析|対応|確認|提供)(?:することは|することが|は)?できません"
    r"|画像が(?:提供|添付)されていません",
    "ko": r"죄송(?:합니다|하지만)|(?:도와 ?드릴|설명할|분석할|답변할|제공할|확인할) 수 없습니다"
    r"|이미지가 (?:제공|첨부)되지 않",
    "nl": r"\b(?:ik kan|kan ik)\b[^.]{0,60}\b(?:niet|geen)\b|\bhet spijt me\b|\bik zie geen (?:afbeelding|foto)"
    r"|\bgeen afbeelding (?:\w+ )?(?:verstrekt|bijgevoegd|meegestuurd)",
    "pt": r"\bnão (?:posso|consigo|sou capaz de)\b|\bsinto muito\b|\bdesculpe,|\bnão vejo (?:nenhuma|a) imagem"
    r"|\bnenhuma imagem (?:foi )?(?:fornecida|anexada)",
    "ru": r"\bне (?:могу|смогу)\b|\bизвините,|\bне вижу изображени"
    r"|\bизображение не (?:было )?(?:предоставлено|прикреплено)",
    "zh": r"抱歉|对不起，|我(?:无法|不能|看不到)|(?:未|没有)(?:提供|上传)(?:任何)?图[片像]"
    r"|作为(?:一个)?(?:AI|人工智能)",
}
THINKING = {
    "ar": r"دعني|دعونا|يجب (?:عليّ? )?أن [أن]|أحتاج إلى|أعتقد أن|انتظر،|حسنً?اً?،|يريد المستخدم مني",
    "de": r"\blass(?:t|en Sie)? (?:mich|uns)\b|\b(?:ich|wir) (?:muss|müssen|sollten?|denke|glaube|überlege)\b"
    r"|\b(?:muss|sollte) ich\b|\b(?:Moment(?: mal)?|warte|hmm+|okay),"
    r"|\bder (?:Be)?[Nn]utzer (?:möchte|will), dass ich\b",
    "es": r"\bdéjame\b|\b(?:necesito|debo|debería yo|tengo que|voy a) \w+r(?:l[oa])?\b|\bcreo que\b"
    r"|\b(?:espera|hmm+|veamos), (?:no|el|la|primero)\b|\bel usuario (?:quiere|pide) que\b",
    "fr": r"\blaissez?-moi\b|\bje (?:dois|devrais|vais|pense|crois)\b|\b(?:attend(?:s|ez)|hmm+|voyons),"
    r"|\bl'utilisateur (?:veut|demande) que je\b",
    "hi": r"मुझे [^।.]{0,40}(?:चाहिए|होगा|होगी)|मुझे लगता है|मुझे सोचने|रुको,|रुकिए,",
    "it": r"\b(?:fammi|lasciami)\b|\b(?:devo|dovrei) \w+re\b|\b(?:penso|credo) che\b"
    r"|\b(?:aspetta|hmm+|vediamo), (?:no|il|la|prima)\b|\bl'utente (?:vuole|chiede) che\b",
    "ja": r"考えてみ(?:ます|ましょう|よう)|見てみましょう|待って、|えーと|うーん|と思います"
    r"|(?:書く|確認する|まとめる)必要があ",
    "ko": r"생각해 ?보(?:자|겠|면)|잠깐만?,|음\.\.\.|(?:작성|확인)해야 (?:한다|합니다|겠)|살펴보겠",
    "nl": r"\blaat me\b|\blaten we\b|\bik (?:moet|denk|zou)\b|\bmoet ik\b"
    r"|\b(?:wacht(?: even)?|hmm+), (?:nee|de|het|ik)\b",
    "pt": r"\bdeixe?a?-me\b|\bdeixa eu\b|\b(?:preciso|devo|tenho que|vou) \w+r\b|\bacho que\b"
    r"|\b(?:espera|hmm+|vejamos), (?:não|o|a|primeiro)\b|\bo usuário quer que\b",
    "ru": r"\bмне (?:нужно|надо|следует)\b|\bдавай(?:те)? \w+м\b|\bя (?:думаю|долж(?:ен|на))\b"
    r"|\b(?:подожди(?:те)?|хм+|стоп), ",
    "zh": r"让我|我(?:们)?(?:需要|应该|得)|我(?:觉得|认为)|等等，(?:不|我)|不对，|嗯，|用户(?:要求|希望|想让)我",
}


@cache
def compiled(pattern: str) -> regex.Pattern[str]:
    return regex.compile(pattern, regex.IGNORECASE)
